#include "run/table.h"

#include "base/array.h"

#include <string.h>

/* The first row whose key is not less. */
static size_t position_of(const gs_table *table, const char *key) {
    size_t low = 0, high = table->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (strcmp(table->rows[middle].key, key) < 0) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

gs_row *gs_table_find(const gs_table *table, const char *key) {
    size_t at = position_of(table, key);
    return at < table->count && strcmp(table->rows[at].key, key) == 0 ? &table->rows[at] : NULL;
}

bool gs_table_set(gs_table *table, const char *key, void *value) {
    gs_row *known = gs_table_find(table, key);
    if (known) {
        known->value = value;
        return true;
    }
    size_t at = position_of(table, key);
    gs_row *rows = gs_reserve(table->rows, &table->capacity, table->count + 1, sizeof *rows);
    if (!rows) {
        return false;
    }
    table->rows = rows;
    char *copy = strdup(key);
    if (!copy) {
        return false;
    }
    memmove(rows + at + 1, rows + at, (table->count++ - at) * sizeof *rows);
    rows[at] = (gs_row){copy, value};
    return true;
}

void *gs_table_remove(gs_table *table, const char *key) {
    gs_row *row = gs_table_find(table, key);
    if (!row) {
        return NULL;
    }
    void *value = row->value;
    free(row->key);
    memmove(row, row + 1, (size_t)(table->rows + --table->count - row) * sizeof *row);
    return value;
}

void gs_table_free(gs_table *table) {
    for (size_t i = 0; i < table->count; i++) {
        free(table->rows[i].key);
    }
    free(table->rows);
    *table = (gs_table){0};
}
