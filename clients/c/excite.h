/* The rig's side of `excite bridge`: C99, no allocation, no I/O, no clock.
 *
 * At every tick:
 *   1. measure y, call excite_request, and send the bytes that it wrote;
 *   2. give whatever arrives to excite_receive, for as long as the tick can wait;
 *   3. apply excite_input.
 * Go on until excite_done. All calls on one client must come from one thread, not from an interrupt.
 */
#ifndef EXCITE_H
#define EXCITE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* These size the client. Define them alike for every file that includes this one. */
#ifndef EXCITE_MAX_INPUTS
#define EXCITE_MAX_INPUTS 4
#endif
#ifndef EXCITE_MAX_OUTPUTS
#define EXCITE_MAX_OUTPUTS 8
#endif
#ifndef EXCITE_MAX_DELAY
#define EXCITE_MAX_DELAY 3
#endif

/* Define EXCITE_FLOAT32 for a bridge run with --values float32. Frames are little-endian on any processor. */
#ifdef EXCITE_FLOAT32
typedef float excite_real;
#else
typedef double excite_real;
#endif

/* Room for any request or answer, with its serial envelope. */
#define EXCITE_REQUEST_BYTES (12 + sizeof(excite_real) * (EXCITE_MAX_OUTPUTS + EXCITE_MAX_INPUTS))
#define EXCITE_ANSWER_BYTES (16 + sizeof(excite_real) * EXCITE_MAX_INPUTS)

typedef enum { EXCITE_RUNNING, EXCITE_STOPPING, EXCITE_FINISHED, EXCITE_ABORTED } excite_state;

typedef struct {
    excite_real min, max, rest;
    excite_real max_step; /* 0: no slew limit */
} excite_limits;

/* The same values as in rig.toml. */
typedef struct {
    size_t inputs, outputs;
    excite_limits limits[EXCITE_MAX_INPUTS];
    uint32_t max_missed;
    uint32_t delay;
    bool dither;
    bool serial; /* wrap frames for a serial line */
} excite_config;

typedef struct {
    bool present;
    excite_state state;
    excite_real u[EXCITE_MAX_INPUTS];
} excite_answer;

/* Read `state` and `seq`; the rest is the client's own. */
typedef struct {
    excite_state state; /* STOPPING until the input is back at rest */
    uint32_t seq;       /* the present tick */
    excite_config config;
    excite_state ending; /* RUNNING, or what `state` becomes at rest */
    bool started;
    uint32_t missed;
    excite_real u[EXCITE_MAX_INPUTS];
    excite_answer due[EXCITE_MAX_DELAY + 1]; /* due[i] acts i ticks from now */
    uint8_t line[EXCITE_ANSWER_BYTES];
    size_t line_length;
} excite_client;

/* False if the configuration is unusable; make no other call then. */
bool excite_init(excite_client *client, const excite_config *config);

/* Writes this tick's request and returns its length: 0 once the client has given up on the run.
 * NaN in `y` is a missing value. `applied` is the input that really acted over the last tick, or NULL if
 * that was the last excite_input. In dither mode it is the total input, and NULL aborts the run. */
size_t excite_request(excite_client *client, const excite_real *y, const excite_real *applied,
                      uint8_t request[EXCITE_REQUEST_BYTES]);

/* Takes one datagram, or any bytes from the serial line. True once the answer to this tick is in.
 * Late, repeated and damaged answers are dropped. */
bool excite_receive(excite_client *client, const uint8_t *bytes, size_t length);

/* Ends the tick, and returns the inputs to apply until the next. They always obey min, max and max_step.
 * Without an answer they hold; after max_missed such ticks in a row they ramp to rest for good.
 * Until the first answer they rest, so the rig may start before the bridge. */
const excite_real *excite_input(excite_client *client);

/* Gives up on the run: excite_input ramps to rest, whatever arrives. */
void excite_abort(excite_client *client);

/* True when the run is over and the input is at rest. */
bool excite_done(const excite_client *client);

#ifdef __cplusplus
}
#endif

#endif
