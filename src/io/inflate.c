#include "io/inflate.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/library.h"
#include "io/refusal.h"

/* The layout of z_stream and the codes, which are fixed for every zlib 1.x. */
typedef struct zlib_stream {
    const unsigned char *input;
    unsigned input_size;
    unsigned long input_total;
    unsigned char *output;
    unsigned output_size;
    unsigned long output_total;
    const char *message;
    void *state, *allocate, *release, *opaque;
    int data_type;
    unsigned long checksum, reserved;
} zlib_stream;

enum { ZLIB_OK = 0, ZLIB_END = 1, ZLIB_NO_MEMORY = -4, ZLIB_RAW_DEFLATE = -15 };

static struct {
    int (*start)(zlib_stream *, int window_bits, const char *version, int stream_size);
    int (*inflate)(zlib_stream *, int flush);
    int (*end)(zlib_stream *);
    unsigned long (*crc32)(unsigned long crc, const void *bytes, unsigned size);
    bool loaded;
} zlib;

struct gs_inflater {
    zlib_stream stream;
    gs_inflater_source *source;
    void *context;
    bool ended;
    unsigned char input[1 << 15];
};

static void load_zlib(void) {
    static const char *const NAMES[] = {"libz.so.1", "libz.1.dylib", "libz.so", NULL};
    const gs_symbol symbols[] = {{"inflateInit2_", &zlib.start},
                                 {"inflate", &zlib.inflate},
                                 {"inflateEnd", &zlib.end},
                                 {"crc32", &zlib.crc32}};
    zlib.loaded = gs_bind_library("zlib", NAMES, symbols, GS_COUNT(symbols), NULL);
}

static bool have_zlib(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_zlib);
    return zlib.loaded;
}

gs_inflater *gs_inflater_new(gs_inflater_source *source, void *context, gradsan_error *error) {
    if (!have_zlib()) {
        gs_fail(error, GRADSAN_UNAVAILABLE,
                "it is compressed, and zlib (libz.so.1) cannot be loaded. Install zlib, or save "
                "with numpy.savez instead of numpy.savez_compressed");
        return NULL;
    }
    gs_inflater *inflater = calloc(1, sizeof *inflater);
    if (!inflater ||
        zlib.start(&inflater->stream, ZLIB_RAW_DEFLATE, "1", sizeof(zlib_stream)) != ZLIB_OK) {
        free(inflater);
        gs_no_memory(error);
        return NULL;
    }
    inflater->source = source;
    inflater->context = context;
    return inflater;
}

void gs_inflater_free(gs_inflater *inflater) {
    if (inflater) {
        zlib.end(&inflater->stream);
        free(inflater);
    }
}

bool gs_inflate(gs_inflater *inflater, void *buffer, size_t *size, gradsan_error *error) {
    zlib_stream *stream = &inflater->stream;
    stream->output = buffer;
    stream->output_size = (unsigned)*size;
    while (stream->output_size && !inflater->ended) {
        if (!stream->input_size) {
            size_t taken = sizeof inflater->input;
            if (!inflater->source(inflater->context, inflater->input, &taken, error)) {
                return false;
            }
            stream->input = inflater->input;
            stream->input_size = (unsigned)taken;
        }
        int code = zlib.inflate(stream, 0);
        if (code == ZLIB_NO_MEMORY) {
            return gs_no_memory(error);
        }
        if (code != ZLIB_OK && code != ZLIB_END) {
            return gs_refuse(error, "the compressed data is corrupt (%s)",
                             stream->message ? stream->message : "it ends too early");
        }
        inflater->ended = code == ZLIB_END;
    }
    *size -= stream->output_size;
    return true;
}

bool gs_zlib_crc32(uint32_t *crc, const void *bytes, size_t size) {
    if (!have_zlib()) {
        return false;
    }
    *crc = (uint32_t)zlib.crc32(*crc, bytes, (unsigned)size);
    return true;
}
