#include "base/utf8.h"

static bool is_scalar_value(uint32_t code_point) {
    return code_point <= 0x10FFFF && (code_point < 0xD800 || code_point > 0xDFFF);
}

static size_t encoded_length(uint32_t code_point) {
    return 1U + (code_point >= 0x80) + (code_point >= 0x800) + (code_point >= 0x10000);
}

size_t gs_utf8_length(const char *bytes, size_t available) {
    if (available == 0) {
        return 0;
    }
    unsigned lead = (unsigned char)bytes[0];
    if (lead < 0x80) {
        return 1;
    }
    size_t length = 2U + (lead >= 0xE0) + (lead >= 0xF0);
    if (lead < 0xC0 || lead >= 0xF8 || length > available) {
        return 0;
    }
    uint32_t code_point = lead & (0x7FU >> length);
    for (size_t i = 1; i < length; i++) {
        unsigned byte = (unsigned char)bytes[i];
        if ((byte & 0xC0) != 0x80) {
            return 0;
        }
        code_point = code_point << 6 | (byte & 0x3F);
    }
    return is_scalar_value(code_point) && encoded_length(code_point) == length ? length : 0;
}

void gs_utf8_append(gs_text *text, uint32_t code_point) {
    static const unsigned LEAD[] = {0, 0x00, 0xC0, 0xE0, 0xF0};
    if (code_point == 0 || !is_scalar_value(code_point)) {
        code_point = GS_UTF8_REPLACEMENT;
    }
    char bytes[4];
    size_t length = encoded_length(code_point);
    for (size_t i = length - 1; i > 0; i--) {
        bytes[i] = (char)(0x80 | (code_point & 0x3F));
        code_point >>= 6;
    }
    bytes[0] = (char)(LEAD[length] | code_point);
    gs_text_append(text, bytes, length);
}
