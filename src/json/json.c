/* Building and querying the JSON tree. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "json/value.h"

/* Objects up to this size are searched in order. */
#define SMALL_OBJECT 32

/* Beyond this, a double may be the rounding of another integer. */
#define LARGEST_SAFE_INTEGER 9007199254740991.0

static gs_json_members *members_of(const gs_json *value) {
    gs_json_type type = gs_json_type_of(value);
    return type == GS_JSON_ARRAY || type == GS_JSON_OBJECT ? value->members : NULL;
}

/* The table's address seeds the hash, so that no file can be made of colliding keys. */
static size_t *slot_of(const gs_json_members *members, const char *key) {
    uint64_t hash = (uintptr_t)members->slots;
    for (const char *byte = key; *byte; byte++) {
        hash = (hash ^ (unsigned char)*byte) * 0x9E3779B97F4A7C15U;
        hash ^= hash >> 32;
    }
    size_t mask = 2 * members->capacity - 1;
    size_t slot = (size_t)hash & mask;
    while (members->slots[slot] && strcmp(members->keys[members->slots[slot] - 1], key) != 0) {
        slot = (slot + 1) & mask;
    }
    return &members->slots[slot];
}

/* The member's place from 1, or 0 if there is none. */
static size_t find(const gs_json *object, const char *key) {
    if (gs_json_type_of(object) != GS_JSON_OBJECT || !key) {
        return 0;
    }
    const gs_json_members *members = object->members;
    if (members->slots) {
        return *slot_of(members, key);
    }
    for (size_t i = 0; i < members->count; i++) {
        if (members->keys[i][0] == key[0] && strcmp(members->keys[i], key) == 0) {
            return i + 1;
        }
    }
    return 0;
}

gs_json_type gs_json_type_of(const gs_json *value) {
    return value ? value->type : GS_JSON_NULL;
}

size_t gs_json_count(const gs_json *container) {
    const gs_json_members *members = members_of(container);
    return members ? members->count : 0;
}

gs_json *gs_json_at(const gs_json *container, size_t index) {
    return index < gs_json_count(container) ? container->members->items[index] : NULL;
}

const char *gs_json_key_at(const gs_json *object, size_t index) {
    bool exists = gs_json_type_of(object) == GS_JSON_OBJECT && index < gs_json_count(object);
    return exists ? object->members->keys[index] : NULL;
}

gs_json *gs_json_get(const gs_json *object, const char *key) {
    size_t number = find(object, key);
    return number ? object->members->items[number - 1] : NULL;
}

const char *gs_json_as_string(const gs_json *value, const char *fallback) {
    return gs_json_type_of(value) == GS_JSON_STRING ? value->string : fallback;
}

double gs_json_as_number(const gs_json *value, double fallback) {
    if (gs_json_type_of(value) != GS_JSON_NUMBER) {
        return fallback;
    }
    if (value->form == GS_JSON_DIGITS) {
        return strtod(value->string, NULL);
    }
    if (value->form == GS_JSON_INTEGER) {
        return (double)value->integer;
    }
    /* NaN is written as null, so it reads like null before that too. */
    return isnan(value->real) ? fallback : value->real;
}

bool gs_json_as_bool(const gs_json *value, bool fallback) {
    return gs_json_type_of(value) == GS_JSON_BOOL ? value->boolean : fallback;
}

bool gs_json_as_integer(const gs_json *value, int64_t *integer) {
    if (gs_json_type_of(value) == GS_JSON_NUMBER && value->form == GS_JSON_INTEGER) {
        *integer = value->integer;
        return true;
    }
    double real = gs_json_as_number(value, NAN);
    if (fabs(real) <= LARGEST_SAFE_INTEGER && real == floor(real)) {
        *integer = (int64_t)real;
        return true;
    }
    return false;
}

const char *gs_json_get_string(const gs_json *object, const char *key, const char *fallback) {
    return gs_json_as_string(gs_json_get(object, key), fallback);
}

double gs_json_get_number(const gs_json *object, const char *key, double fallback) {
    return gs_json_as_number(gs_json_get(object, key), fallback);
}

bool gs_json_get_bool(const gs_json *object, const char *key, bool fallback) {
    return gs_json_as_bool(gs_json_get(object, key), fallback);
}

static gs_json *place(gs_json_doc *doc, gs_json value) {
    gs_json *placed = gs_json_allocate(doc, 1, sizeof value);
    if (placed) {
        *placed = value;
    }
    return placed;
}

static gs_json *new_container(gs_json_doc *doc, gs_json_type type) {
    gs_json_members *members = gs_json_allocate(doc, 1, sizeof *members);
    return members ? place(doc, (gs_json){.type = type, .members = members}) : NULL;
}

static gs_json *with_string(gs_json_doc *doc, gs_json value, const char *string) {
    value.string = gs_json_keep(doc, string, strlen(string));
    return value.string ? place(doc, value) : NULL;
}

gs_json *gs_json_null(gs_json_doc *doc) {
    return place(doc, (gs_json){.type = GS_JSON_NULL});
}

gs_json *gs_json_bool(gs_json_doc *doc, bool value) {
    return place(doc, (gs_json){.type = GS_JSON_BOOL, .boolean = value});
}

gs_json *gs_json_number(gs_json_doc *doc, double value) {
    return place(doc, (gs_json){.type = GS_JSON_NUMBER, .form = GS_JSON_REAL, .real = value});
}

gs_json *gs_json_integer(gs_json_doc *doc, int64_t value) {
    return place(doc, (gs_json){.type = GS_JSON_NUMBER, .form = GS_JSON_INTEGER, .integer = value});
}

gs_json *gs_json_digits(gs_json_doc *doc, const char *digits) {
    return with_string(doc, (gs_json){.type = GS_JSON_NUMBER, .form = GS_JSON_DIGITS}, digits);
}

gs_json *gs_json_string(gs_json_doc *doc, const char *value) {
    return value ? with_string(doc, (gs_json){.type = GS_JSON_STRING}, value) : gs_json_null(doc);
}

gs_json *gs_json_array(gs_json_doc *doc) {
    return new_container(doc, GS_JSON_ARRAY);
}

gs_json *gs_json_object(gs_json_doc *doc) {
    return new_container(doc, GS_JSON_OBJECT);
}

static bool make_room(gs_json_doc *doc, gs_json *container) {
    const gs_json_members *old = container->members;
    if (old->count < old->capacity) {
        return true;
    }
    gs_json_members grown = {.count = old->count, .capacity = old->count ? 2 * old->count : 4};
    bool keyed = container->type == GS_JSON_OBJECT;
    bool hashed = keyed && grown.capacity > SMALL_OBJECT;
    grown.items = gs_json_allocate(doc, grown.capacity, sizeof(gs_json *));
    grown.keys = keyed ? gs_json_allocate(doc, grown.capacity, sizeof(char *)) : NULL;
    grown.slots = hashed ? gs_json_allocate(doc, 2 * grown.capacity, sizeof(size_t)) : NULL;
    if (!grown.items || (keyed && !grown.keys) || (hashed && !grown.slots)) {
        return false;
    }
    for (size_t i = 0; i < grown.count; i++) {
        grown.items[i] = old->items[i];
        if (keyed) {
            grown.keys[i] = old->keys[i];
        }
        if (hashed) {
            *slot_of(&grown, grown.keys[i]) = i + 1;
        }
    }
    *container->members = grown;
    return true;
}

gs_json *gs_json_push(gs_json_doc *doc, gs_json *array, gs_json *value) {
    if (value && gs_json_type_of(array) == GS_JSON_ARRAY && make_room(doc, array)) {
        array->members->items[array->members->count++] = value;
    }
    return value;
}

gs_json *gs_json_set(gs_json_doc *doc, gs_json *object, const char *key, gs_json *value) {
    if (!value || !key || gs_json_type_of(object) != GS_JSON_OBJECT) {
        return value;
    }
    size_t number = find(object, key);
    if (number) {
        object->members->items[number - 1] = value;
        return value;
    }
    const char *kept = gs_json_keep(doc, key, strlen(key));
    if (kept && make_room(doc, object)) {
        gs_json_members *members = object->members;
        members->keys[members->count] = kept;
        members->items[members->count++] = value;
        if (members->slots) {
            *slot_of(members, kept) = members->count;
        }
    }
    return value;
}

void gs_json_set_string(gs_json_doc *doc, gs_json *object, const char *key, const char *value) {
    gs_json_set(doc, object, key, gs_json_string(doc, value));
}

void gs_json_set_number(gs_json_doc *doc, gs_json *object, const char *key, double value) {
    gs_json_set(doc, object, key, gs_json_number(doc, value));
}

void gs_json_set_integer(gs_json_doc *doc, gs_json *object, const char *key, int64_t value) {
    gs_json_set(doc, object, key, gs_json_integer(doc, value));
}

void gs_json_set_bool(gs_json_doc *doc, gs_json *object, const char *key, bool value) {
    gs_json_set(doc, object, key, gs_json_bool(doc, value));
}

/* NOLINTNEXTLINE(misc-no-recursion): the depth is bounded. */
static gs_json *copy_at_depth(gs_json_doc *doc, const gs_json *value, int depth) {
    if (!value || depth > GS_JSON_MAX_BUILT_DEPTH) {
        return gs_json_null(doc);
    }
    if (!members_of(value)) {
        bool has_string = value->type == GS_JSON_STRING || value->form == GS_JSON_DIGITS;
        return has_string ? with_string(doc, *value, value->string) : place(doc, *value);
    }
    gs_json *copy = new_container(doc, value->type);
    for (size_t i = 0; i < gs_json_count(value); i++) {
        gs_json *item = copy_at_depth(doc, gs_json_at(value, i), depth + 1);
        if (value->type == GS_JSON_ARRAY) {
            gs_json_push(doc, copy, item);
        } else {
            gs_json_set(doc, copy, gs_json_key_at(value, i), item);
        }
    }
    return copy;
}

gs_json *gs_json_copy(gs_json_doc *doc, const gs_json *value) {
    return copy_at_depth(doc, value, 0);
}

void gs_json_sort(gs_json_doc *doc, gs_json *array,
                  bool (*before)(const gs_json *a, const gs_json *b)) {
    size_t count = gs_json_type_of(array) == GS_JSON_ARRAY ? gs_json_count(array) : 0;
    gs_json **merged = count > 1 ? gs_json_allocate(doc, count, sizeof(gs_json *)) : NULL;
    for (size_t width = 1; merged && width < count; width *= 2) {
        gs_json **items = array->members->items;
        for (size_t start = 0; start < count; start += 2 * width) {
            size_t middle = start + width < count ? start + width : count;
            size_t end = middle + width < count ? middle + width : count;
            for (size_t left = start, right = middle, out = start; out < end; out++) {
                bool from_right =
                    left == middle || (right < end && before(items[right], items[left]));
                merged[out] = from_right ? items[right++] : items[left++];
            }
        }
        memcpy(items, merged, count * sizeof(gs_json *));
    }
}

bool gs_json_alphabetical(const gs_json *a, const gs_json *b) {
    return strcmp(gs_json_as_string(a, ""), gs_json_as_string(b, "")) < 0;
}
