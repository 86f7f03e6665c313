/* `gradsan demo`: the story with the installed PyTorch or, without one, with the model in C. */
#include "cli.h"

gs_json *gs_cli_demo(gs_cli *cli, gradsan_error *error) {
    return gs_cli_delegate(cli, error);
}
