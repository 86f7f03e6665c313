/* What is masked and what is left alone, in text, in source and in command lines. */
#include "base/secret.h"
#include "check.h"
#include "report/accept.h"
#include "report/command_line.h"
#include "report/known.h"
#include "report/redact.h"

#include <stdlib.h>

/* Put together as the test runs, so that no scanner takes this file for a leak. */
static const char *with_random(gs_json_doc *doc, const char *pattern) {
    gs_text text = {0};
    for (; *pattern; pattern++) {
        for (int i = 0; *pattern == '^' && i < 9; i++) {
            gs_text_format(&text, "%c%c%dx", 'a' + i, 'K' + i, i);
        }
        gs_text_append(&text, pattern, *pattern != '^');
    }
    const char *kept = gs_json_keep(doc, text.data, text.length);
    gs_text_free(&text);
    return kept;
}

static void expect(const char *got, const char *expected) {
    if (!CHECK(got && expected && strcmp(got, expected) == 0)) {
        (void)fprintf(stderr, "  got      %s\n  expected %s\n", got ? got : "",
                      expected ? expected : "");
    }
}

/* Each row is a text and what it becomes, or NULL if it stays. */
static void expect_masks(gs_json_doc *doc, const char *const rows[][2], size_t count,
                         gs_syntax syntax) {
    for (size_t i = 0; i < count; i++) {
        const char *text = with_random(doc, rows[i][0]);
        char *masked = gs_masked(text, syntax, NULL);
        expect(masked, rows[i][1] ? rows[i][1] : text);
        free(masked);
    }
}

static const char *const PLAIN[][2] = {
    {"bad key hf_^.", "bad key ***."},
    {"sk-proj-^ and ghp_^", "*** and ***"},
    {"rejected ^", "rejected ***"},
    {"postgres://me:p@ss@db:5432/x", "postgres://me:***@db:5432/x"},
    {"https://^@host/repo", "https://***@host/repo"},
    {"https://host/f?sig=^&n=1", "https://host/f?sig=***&n=1"},
    {"WANDB_API_KEY=abc python train.py --password 1234 --lr 3",
     "WANDB_API_KEY=*** python train.py --password *** --lr 3"},
    {"MY_TOKEN=abc PWD=/home run --service-key abc --label-key y",
     "MY_TOKEN=*** PWD=/home run --service-key *** --label-key y"},
    {"db:\n  password: hunter2\n  port: 1", "db:\n  password: ***\n  port: 1"},
    {"{\"apiKey\": \"a b\", \"n\": 1}", "{\"apiKey\": \"***\", \"n\": 1}"},
    {"['--token', 'abc', '--lr']", "['--token', '***', '--lr']"},
    {"Authorization: Bearer abc.def", "Authorization: Bearer ***"},
    {"-----BEGIN PRIVATE "
     "KEY-----\n^\n^\n-----END",
     "-----BEGIN PRIVATE "
     "KEY-----\n***\n-----END"},
    {"password: Xy7;k2,Qp9\ndb_password: $Ecret1 # ours", "password: ***\ndb_password: *** # ours"},
    {"https://hooks.slack.com/services/T0/B0/^", "https://***"},
    {"--prompt-key question --first-token 3", NULL},
    {"token_embedding.weight, attn.key.bias and cls_token: wrong", NULL},
    {"--tokenizer gpt2 --max-tokens 512 --pad-token eos --use-auth-token --lr 1", NULL},
    {"triton_poi_fused__log_softmax_convolution_0 in the forward pass: it rounds", NULL},
    {"/tmp/c6/c6ynmqd3hp4vq5xkz7wq2r4t6u3i5o7p2a4s6d3f5g7h2j4k6l.py /tmp/^/x", NULL},
    {"--revision 0123456789abcdef0123456789abcdef01234567", NULL},
    {"Qwen2VLForConditionalGeneration2DModel hf_hub_download sk-learn-logistic-regression", NULL},
    {"{\"password\": 2031, \"eos_token\": \"<|endoftext|>\", \"key\": \"conv1_weight\"}", NULL},
    {"HF_TOKEN=$HF_TOKEN API_KEY= run ssh://git@host:22/x", NULL},
    {"KeyError: 'HF_TOKEN'", NULL}};

static const char *const PYTHON[][2] = {
    {"HUB_TOKEN = \"abc\"  # or hf_^", "HUB_TOKEN = \"***\"  # or ***"},
    {"os.environ['HF_TOKEN'] = 'abc'", "os.environ['HF_TOKEN'] = '***'"},
    {"api_key: str = r'''a\\'b'''", "api_key: str = r'''***'''"},
    {"add('--api-key', default='abc')", "add('--api-key', default='***')"},
    {"add('--api-key', type=str,\n default='abc')", "add('--api-key', type=str,\n default='***')"},
    {"API_KEY = (\n    'abc'\n)", "API_KEY = (\n    '***'\n)"},
    {"add('--api-key', type=f(1)); add('--name', default='shown'); key = 'CIFAR100LT'", NULL},
    {"wandb.login(key='0123456789abcdef')", "wandb.login(key='***')"},
    {"get('MY_TOKEN', '0123456789abcdef')", "get('MY_TOKEN', '***')"},
    {"PASSWORD = 123456", "PASSWORD = \"***\""},
    {"run('x --password abc', 1)", "run('x --password ***', 1)"},
    {"login(password=args.password, api_key=key, hf_token=None)", NULL},
    {"token = tokens[:, 0]; pad_token = '[PAD]'; LABEL_KEY = 'labels'", NULL},
    {"input('password: ') + f'api_key={key}' + 'x'", NULL},
    {"add('--api-key', '-k', type=str); names = ['password', 'user']", NULL},
    {"if secret: x = 'shown'", NULL},
    {"def f(api_key: str, name='shown'):", NULL}};

static gs_json *parse(gs_json_doc *doc, const char *pattern) {
    const char *text = with_random(doc, pattern);
    return gs_json_parse(doc, text, strlen(text), NULL);
}

static const char *redacted(gs_json_doc *doc, const char *line, bool stores) {
    gs_json *words = gs_json_array(doc);
    for (const char *at = with_random(doc, line); *at; at += *at == '|') {
        size_t length = strcspn(at, "|");
        gs_json_push(doc, words, gs_json_string(doc, gs_json_keep(doc, at, length)));
        at += length;
    }
    gs_redaction redaction = {.doc = doc, .stores = stores, .directory = "/"};
    words = gs_redact_words(&redaction, words);
    gs_text text = {0};
    for (size_t i = 0; i < gs_json_count(words); i++) {
        gs_text_format(&text, "%s%s", i ? "|" : "", gs_json_as_string(gs_json_at(words, i), ""));
    }
    const char *kept = gs_json_keep(doc, text.data, text.length);
    gs_text_free(&text);
    return kept;
}

static void test_command_lines(gs_json_doc *doc) {
    /* The words; as they are stored; and as they are printed. NULL stands for no change. */
    static const char *const rows[][3] = {
        {"t.py|--lr|-3e-4|--gpus=0,1|-n4|--data|dev|out=/dev|--max-tokens|512", NULL, NULL},
        {"t.py|--model|gpt2|+a.b=c|-kabc", "t.py|--model|<omitted>|+a.b=<omitted>|-k<omitted>",
         NULL},
        {"t.py|--api-key|abc|--pin=1234|--password|1234|-khf_^",
         "t.py|--api-key|***|--pin=***|--password|***|-k<omitted>",
         "t.py|--api-key|***|--pin=***|--password|***|-k***"},
        {"t.py|--use-auth-token|--credentials|/dev/null|--password|dev",
         "t.py|--use-auth-token|--credentials|/dev/null|--password|***",
         "t.py|--use-auth-token|--credentials|/dev/null|--password|***"},
        {"--cure|pin|--|env|HF_TOKEN=abc|python3|-m|a.b|-m|note",
         "--cure|pin|--|env|HF_TOKEN=***|python3|-m|a.b|-m|<omitted>",
         "--cure|pin|--|env|HF_TOKEN=***|python3|-m|a.b|-m|note"},
        {"-m|a.b|s3://me:abc@host|YWJjZA==", "-m|a.b|<omitted>|<omitted>",
         "-m|a.b|s3://me:***@host|YWJjZA=="},
        {"bash|-c|python t.py --token abc", "bash|-c|<omitted>",
         "bash|-c|python t.py --token ***"}};
    for (size_t i = 0; i < GS_COUNT(rows); i++) {
        expect(redacted(doc, rows[i][0], true), rows[i][1] ? rows[i][1] : rows[i][0]);
        expect(redacted(doc, rows[i][0], false), rows[i][2] ? rows[i][2] : rows[i][0]);
    }
}

static void test_a_value_does_not_come_back_in_a_message(gs_json_doc *doc) {
    const gs_json *report = parse(
        doc, "{\"reason\": \"When compiled, it failed: no abc, compiled or pw1 in unmistak\","
             "\"invocation\": {\"directory\": \"/\", \"script\": [\"t.py\", \"dev\", \"compiled\","
             "\"--token=abc\", \"ftp://me:pw1@host\", \"unmistakable\"]}}");
    gs_json *stored = gs_report_redacted(doc, report, true);
    expect(gs_json_get_string(stored, "reason", ""),
           "When compiled, it failed: no ***, <omitted> or *** in <omitted>");
    expect(gs_json_get_string(gs_report_redacted(doc, report, false), "reason", ""),
           "When compiled, it failed: no ***, compiled or *** in unmistak");
    char *once = gs_json_dump(doc, stored, NULL);
    char *twice = gs_json_dump(doc, gs_report_redacted(doc, stored, true), NULL);
    CHECK_HAS(once, "\"dev\"");
    CHECK(once && !strstr(once, "directory"));
    expect(twice, once);
    free(once);
    free(twice);
}

static void test_a_stored_baseline_matches(gs_json_doc *doc) {
    gs_json *report = parse(doc, "{\"findings\": [{\"verdict\": \"fault\", \"file\": \"t.py\","
                                 "\"source\": \"y = f(x, 'hf_^')\"}]}");
    const gs_json *known = gs_known_findings(doc, gs_report_redacted(doc, report, true));
    expect(gs_json_get_string(gs_json_at(known, 0), "source", ""), "y = f(x, '***')");
    gs_accept(doc, report, known);
    CHECK(gs_json_get_bool(gs_json_at(gs_json_get(report, "findings"), 0), "accepted", false));
}

int main(void) {
    gs_json_doc *doc = gs_json_doc_new();
    expect_masks(doc, PLAIN, GS_COUNT(PLAIN), GS_SYNTAX_PLAIN);
    expect_masks(doc, PYTHON, GS_COUNT(PYTHON), GS_SYNTAX_PYTHON);
    test_command_lines(doc);
    test_a_value_does_not_come_back_in_a_message(doc);
    test_a_stored_baseline_matches(doc);
    const char *pickled = with_random(doc, "\x80\x04\x8cGhf_^\x94"),
               *pixels = with_random(doc, "^");
    CHECK(gs_holds_token(pickled, strlen(pickled)) && !gs_holds_token(pixels, strlen(pixels)));
    gs_json_doc_free(doc);
    return check_result();
}
