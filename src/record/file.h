/* The file that `gradsan record` writes. It holds sketches, and no tensor.
 *
 *     gradsan record 1\n    the format's version
 *     JSON\n                {gradsan, command, runs: [{processes, sketches}]}, on one line. The
 *                           second run, if there is one, is the floor. `sketches` is their number
 *     sketches              of each run in turn, as little-endian doubles
 *     checksum              of all the above: 8 bytes of FNV-1a, little-endian */
#ifndef GS_RECORD_FILE_H
#define GS_RECORD_FILE_H

#include "record/sketched.h"

#define GS_RECORD_VERSION 1

typedef struct gs_record_content {
    const gs_json *command; /* its words, which have lost their values */
    gs_stored_run run, floor;
} gs_record_content;

/* Whether it is a regular file that begins as a record does, of any version. */
bool gs_is_record(const char *path);

/* A record replaces only an earlier one, or an empty file. */
bool gs_record_can_save(const char *path, gradsan_error *error);
bool gs_record_save(const gs_record_content *content, const char *path, gradsan_error *error);

/* The content belongs to `doc`. The errors of gs_record_read name the path. */
bool gs_record_parse(gs_json_doc *doc, const char *bytes, size_t length, gs_record_content *content,
                     gradsan_error *error);
bool gs_record_read(gs_json_doc *doc, const char *path, gs_record_content *content,
                    gradsan_error *error);

uint64_t gs_record_checksum(const char *bytes, size_t length);

#endif
