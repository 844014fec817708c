/* A simulated first-order rig on POSIX, ticking in real time against `excite bridge --config rig.toml`.
 *
 *   cc -o rig example.c excite.c
 *   ./rig udp 127.0.0.1 9750      or      ./rig serial /dev/ttyUSB0
 */
#define _DEFAULT_SOURCE

#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

#include "excite.h"

#ifndef TICK_S
#define TICK_S 0.01
#endif
#ifndef MAX_MISSED
#define MAX_MISSED 5
#endif

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static int open_udp(const char *host, const char *port) {
    struct sockaddr_in bridge = {.sin_family = AF_INET, .sin_port = htons((uint16_t)atoi(port))};
    if (inet_pton(AF_INET, host, &bridge.sin_addr) != 1) return -1;
    int link = socket(AF_INET, SOCK_DGRAM, 0);
    /* Once connected, the socket hears the bridge alone. */
    return connect(link, (struct sockaddr *)&bridge, sizeof bridge) ? -1 : link;
}

static int open_serial(const char *device) {
    struct termios settings;
    int link = open(device, O_RDWR | O_NOCTTY | O_NONBLOCK);
    if (tcgetattr(link, &settings)) return -1;
    cfmakeraw(&settings);
    cfsetspeed(&settings, B115200);
    return tcsetattr(link, TCSANOW, &settings) ? -1 : link;
}

static void await_answer(excite_client *client, int link, double deadline) {
    struct pollfd readable = {.fd = link, .events = POLLIN};
    uint8_t bytes[256];
    for (double left; (left = deadline - now()) > 0 && poll(&readable, 1, (int)(1000 * left)) > 0;) {
        ssize_t length = read(link, bytes, sizeof bytes);
        if (length > 0 && excite_receive(client, bytes, (size_t)length)) return;
    }
}

int main(int argc, char **argv) {
    bool udp = argc == 4 && !strcmp(argv[1], "udp"), serial = argc == 3 && !strcmp(argv[1], "serial");
    int link = udp ? open_udp(argv[2], argv[3]) : serial ? open_serial(argv[2]) : -1;
    if (link < 0) {
        fprintf(stderr, "No link to the bridge. Usage: %s udp ADDRESS PORT | serial DEVICE\n", argv[0]);
        return 2;
    }

    const excite_config config = {
        .inputs = 1,
        .outputs = 1,
        .limits = {{.min = -1, .max = 1, .rest = 0, .max_step = 0.5}},
        .max_missed = MAX_MISSED,
        .serial = serial,
    };
    excite_client client;
    if (!excite_init(&client, &config)) return 2;

    double speed = 0, left;
    for (double tick = now(); !excite_done(&client); tick += TICK_S) {
        if ((left = tick - now()) > 0) usleep((useconds_t)(1e6 * left));
        excite_real y = (excite_real)(speed + 0.002 * (rand() / (double)RAND_MAX - 0.5)); /* measure */

        uint8_t request[EXCITE_REQUEST_BYTES];
        size_t length = excite_request(&client, &y, NULL, request);
        if (length && write(link, request, length) > 0) await_answer(&client, link, now() + TICK_S / 2);

        speed = 0.9 * speed + 0.1 * excite_input(&client)[0]; /* apply */
    }
    printf("%s after %lu ticks\n", client.state == EXCITE_FINISHED ? "finished" : "aborted",
           (unsigned long)client.seq);
    return client.state != EXCITE_FINISHED;
}
