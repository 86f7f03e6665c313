/* Strings in sorted order, each with a value. Start from `{0}`. */
#ifndef GS_RUN_TABLE_H
#define GS_RUN_TABLE_H

#include <stdbool.h>
#include <stddef.h>

typedef struct gs_row {
    char *key;
    void *value;
} gs_row;

typedef struct gs_table {
    gs_row *rows;
    size_t count, capacity;
} gs_table;

/* NULL if there is none. A row stays in its place until the table changes. */
gs_row *gs_table_find(const gs_table *table, const char *key);

/* Copies the key, or replaces its value. False if memory ran out. */
bool gs_table_set(gs_table *table, const char *key, void *value);

/* Returns the value that the key had, or NULL. */
void *gs_table_remove(gs_table *table, const char *key);

/* The values remain the caller's. */
void gs_table_free(gs_table *table);

#endif
