#include "excite.h"

#include <string.h>

#ifdef EXCITE_FLOAT32
typedef uint32_t real_bits;
#define EXPONENT_BITS UINT32_C(0x7F800000)
#else
typedef uint64_t real_bits;
#define EXPONENT_BITS UINT64_C(0x7FF0000000000000)
#endif

/* Fails where double has 32 bits, as on AVR. */
typedef char define_EXCITE_FLOAT32_on_this_target[sizeof(excite_real) == sizeof(real_bits) ? 1 : -1];

enum { SYNC_FIRST = 0xEB, SYNC_SECOND = 0x90, HEAD = 4, TAIL = 4 };

static uint8_t *put(uint8_t *at, real_bits value, size_t size) {
    for (size_t i = 0; i < size; i++) *at++ = (uint8_t)(value >> 8 * i);
    return at;
}

static real_bits get(const uint8_t *at, size_t size) {
    real_bits value = 0;
    while (size--) value = value << 8 | at[size];
    return value;
}

static real_bits bits_of(excite_real value) {
    real_bits bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* By its bits, because -ffast-math removes a comparison that looks for NaN. */
static bool is_finite(real_bits bits) { return (bits & EXPONENT_BITS) != EXPONENT_BITS; }

static uint8_t *put_reals(uint8_t *at, const excite_real *values, size_t count) {
    for (size_t i = 0; i < count; i++) at = put(at, bits_of(values[i]), sizeof(real_bits));
    return at;
}

static uint32_t checksum(const uint8_t *bytes, size_t length) {
    uint32_t crc = UINT32_C(0xFFFFFFFF);
    while (length--) {
        crc ^= *bytes++;
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? UINT32_C(0xEDB88320) : 0);
    }
    return ~crc;
}

static excite_real clip(excite_real value, const excite_limits *limits) {
    return value < limits->min ? limits->min : value > limits->max ? limits->max : value;
}

bool excite_init(excite_client *client, const excite_config *config) {
    if (config->inputs < 1 || config->inputs > EXCITE_MAX_INPUTS) return false;
    if (config->outputs < 1 || config->outputs > EXCITE_MAX_OUTPUTS) return false;
    if (config->max_missed < 1 || config->delay > EXCITE_MAX_DELAY) return false;
    memset(client, 0, sizeof *client);
    client->config = *config;
    for (size_t i = 0; i < config->inputs; i++) {
        const excite_limits *limits = &config->limits[i];
        if (!(limits->min < limits->max && limits->max_step >= 0)) return false;
        if (!(limits->min <= limits->rest && limits->rest <= limits->max)) return false;
        client->u[i] = limits->rest;
    }
    return true;
}

void excite_abort(excite_client *client) {
    if (client->ending != EXCITE_RUNNING) return;
    client->ending = EXCITE_ABORTED;
    client->state = EXCITE_STOPPING;
}

bool excite_done(const excite_client *client) { return client->state >= EXCITE_FINISHED; }

size_t excite_request(excite_client *client, const excite_real *y, const excite_real *applied,
                      uint8_t request[EXCITE_REQUEST_BYTES]) {
    const excite_config *config = &client->config;
    if (config->dither && !applied) excite_abort(client);
    if (client->ending != EXCITE_RUNNING) return 0;

    /* The slew limit counts from what really acted. */
    for (size_t i = 0; applied && !config->dither && i < config->inputs; i++)
        if (is_finite(bits_of(applied[i]))) client->u[i] = clip(applied[i], &config->limits[i]);

    uint8_t *frame = request + (config->serial ? HEAD : 0);
    uint8_t *end = put(frame, client->seq, 4);
    end = put_reals(end, y, config->outputs);
    end = put_reals(end, applied ? applied : client->u, config->inputs);
    if (config->serial) {
        size_t length = (size_t)(end - frame);
        request[0] = SYNC_FIRST;
        request[1] = SYNC_SECOND;
        put(request + 2, (real_bits)length, 2);
        end = put(end, checksum(frame, length), 4);
    }
    return (size_t)(end - request);
}

static size_t answer_size(const excite_client *client) {
    return 8 + sizeof(excite_real) * client->config.inputs;
}

static void take_answer(excite_client *client, const uint8_t *frame) {
    uint32_t age = client->seq - (uint32_t)get(frame, 4);
    uint32_t state = (uint32_t)get(frame + 4, 4);
    if (age > client->config.delay || state > EXCITE_ABORTED) return;

    excite_answer answer = {true, (excite_state)state, {0}};
    for (size_t i = 0; i < client->config.inputs; i++) {
        real_bits bits = get(frame + 8 + i * sizeof bits, sizeof bits);
        if (!is_finite(bits)) return;
        memcpy(&answer.u[i], &bits, sizeof bits);
    }
    excite_answer *slot = &client->due[client->config.delay - age];
    if (!slot->present) *slot = answer;
}

/* Slides a window of one answer's length along the line, so that damage never costs the next answer. */
static void take_byte(excite_client *client, uint8_t byte) {
    size_t size = answer_size(client);
    uint8_t *line = client->line;
    line[client->line_length++] = byte;
    if (client->line_length < HEAD + size + TAIL) return;
    if (line[0] == SYNC_FIRST && line[1] == SYNC_SECOND && get(line + 2, 2) == size &&
        get(line + HEAD + size, 4) == checksum(line + HEAD, size)) {
        take_answer(client, line + HEAD);
        client->line_length = 0;
    } else {
        memmove(line, line + 1, --client->line_length);
    }
}

bool excite_receive(excite_client *client, const uint8_t *bytes, size_t length) {
    if (client->config.serial)
        for (size_t i = 0; i < length; i++) take_byte(client, bytes[i]);
    else if (length == answer_size(client))
        take_answer(client, bytes);
    return client->due[client->config.delay].present;
}

/* Goes as far toward `target` as max_step allows, and says whether that is all the way.
 * The line is straight, so that it also stays within the session's max_norm. */
static bool move_toward(excite_client *client, const excite_real *target) {
    const excite_config *config = &client->config;
    excite_real share = 1;
    for (size_t i = 0; i < config->inputs; i++) {
        excite_real way = clip(target[i], &config->limits[i]) - client->u[i];
        excite_real distance = way < 0 ? -way : way, step = config->limits[i].max_step;
        if (step > 0 && distance * share > step) share = step / distance;
    }
    bool arrives = share > (excite_real)0.999999; /* a full step may be over by rounding */
    for (size_t i = 0; i < config->inputs; i++) {
        excite_real end = clip(target[i], &config->limits[i]);
        client->u[i] = arrives ? end : clip(client->u[i] + share * (end - client->u[i]), &config->limits[i]);
    }
    return arrives;
}

static void follow(excite_client *client, const excite_answer *answer) {
    if (!answer->present) {
        if (client->started && ++client->missed >= client->config.max_missed) excite_abort(client);
        return;
    }
    client->started = true;
    client->missed = 0;
    if (answer->state >= EXCITE_FINISHED) {
        client->ending = answer->state;
    } else {
        client->state = answer->state;
        move_toward(client, answer->u);
    }
}

const excite_real *excite_input(excite_client *client) {
    const excite_config *config = &client->config;
    if (client->ending == EXCITE_RUNNING) follow(client, &client->due[0]);
    if (client->ending != EXCITE_RUNNING) {
        excite_real rest[EXCITE_MAX_INPUTS] = {0};
        for (size_t i = 0; i < config->inputs; i++) rest[i] = config->limits[i].rest;
        client->state = move_toward(client, rest) ? client->ending : EXCITE_STOPPING;
    }
    memmove(client->due, client->due + 1, config->delay * sizeof *client->due);
    client->due[config->delay].present = false;
    client->seq++;
    return client->u;
}
