/* The folded checksum is zlib's, at any length, alignment and starting value. */
#include "check.h"
#include "io/crc32.h"
#include "io/inflate.h"

int main(void) {
    static unsigned char bytes[5000];
    for (size_t i = 0; i < sizeof bytes; i++) {
        bytes[i] = (unsigned char)(i * i * 2654435761U >> 13);
    }
    uint32_t ours = 0;
    CHECK(gs_crc32(&ours, "123456789", 9) && ours == 0xCBF43926U);
    uint32_t theirs = ours;
    for (size_t size = 0; size < sizeof bytes - 32; size++) {
        const unsigned char *start = bytes + size % 32;
        if (!CHECK(gs_crc32(&ours, start, size) && gs_zlib_crc32(&theirs, start, size) &&
                   ours == theirs)) {
            break;
        }
    }
    return check_result();
}
