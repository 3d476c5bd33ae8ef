
#include "base/ngx_http_a2a_directive.h"
#include "base/ngx_http_a2a_util.h"


#define NGX_HTTP_A2A_SECRET_MAX 8192
#define NGX_HTTP_A2A_TEXT_MAX   (1024 * 1024)


typedef struct {
    ngx_command_t *commands;
    void          *conf;
    ngx_str_t      name;
} ngx_http_a2a_block_t;


ngx_uint_t
ngx_http_a2a_conf_option(ngx_str_t *arg, const char *name, ngx_str_t *value)
{
    size_t len;

    len = ngx_strlen(name);

    if (arg->len <= len || arg->data[len] != '='
        || ngx_strncmp(arg->data, name, len) != 0)
    {
        return 0;
    }

    value->data = arg->data + len + 1;
    value->len = arg->len - len - 1;

    return 1;
}


/* refuses a literal secret that was meant as a variable or as a file's name */

static ngx_int_t
ngx_http_a2a_conf_literal(ngx_conf_t *cf, ngx_str_t *arg)
{
    ngx_str_t       name;
    ngx_file_info_t fi;

    /* nginx ends each word with a NUL, and "arg" is the end of a word */

    if (arg->len > 1 && arg->data[0] == '$'
        && strspn((char *) arg->data + 1,
                  "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_{}")
               == arg->len - 1)
    {
        return ngx_http_a2a_conf_error(
            cf, "variables are not expanded in a secret; write "
                "\"env:NAME\" or \"file:PATH\"");
    }

    if (ngx_strncasecmp(arg->data, (u_char *) "env:", 4) == 0
        || ngx_strncasecmp(arg->data, (u_char *) "file:", 5) == 0)
    {
        return ngx_http_a2a_conf_error(
            cf, "write \"env:\" and \"file:\" in lower case");
    }

    if (arg->len == 0 || strpbrk((char *) arg->data, "./") == NULL) {
        return NGX_OK;
    }

    name = *arg;

    if (ngx_conf_full_name(cf->cycle, &name, 1) != NGX_OK) {
        return NGX_ERROR;
    }

    if (ngx_file_info(name.data, &fi) != NGX_FILE_ERROR && ngx_is_file(&fi)) {
        return ngx_http_a2a_conf_error(
            cf, "the secret is the name of a file; to read that "
                "file, write \"file:\" before its name");
    }

    return NGX_OK;
}


/* takes "file:PATH", and makes "name" the full path */

static ngx_int_t
ngx_http_a2a_conf_read(ngx_conf_t *cf, const char *what, size_t max,
                       ngx_str_t *name, ngx_str_t *text)
{
    ssize_t   n;
    ngx_fd_t  fd;
    ngx_err_t err;
    ngx_str_t contents;
    ngx_int_t rc;

    name->data += sizeof("file:") - 1;
    name->len -= sizeof("file:") - 1;

    if (ngx_conf_full_name(cf->cycle, name, 1) != NGX_OK) {
        return NGX_ERROR;
    }

    contents.data = ngx_alloc(max + 1, cf->log);
    if (contents.data == NULL) {
        return NGX_ERROR;
    }

    fd = ngx_open_file(name->data, NGX_FILE_RDONLY, NGX_FILE_OPEN, 0);

    n = (fd == NGX_INVALID_FILE) ? -1 : ngx_read_fd(fd, contents.data, max + 1);
    err = ngx_errno;

    if (fd != NGX_INVALID_FILE) {
        (void) ngx_close_file(fd);
    }

    rc = NGX_ERROR;

    if (n == -1) {
        ngx_conf_log_error(NGX_LOG_EMERG, cf, err,
                           "cannot read the %s in \"%V\"", what, name);

    } else if ((size_t) n > max) {
        ngx_conf_log_error(NGX_LOG_EMERG, cf, 0,
                           "the %s in \"%V\" is longer than %uz bytes", what,
                           name, max);

    } else {
        contents.len = n;
        rc = ngx_http_a2a_copy(cf->pool, text, &contents);
    }

    ngx_free(contents.data);

    return rc;
}


/* takes "env:NAME" */

static ngx_int_t
ngx_http_a2a_conf_env(ngx_conf_t *cf, ngx_str_t *arg, ngx_str_t *text)
{
    char     *name = (char *) arg->data + sizeof("env:") - 1;
    ngx_str_t value;

    value.data = (u_char *) getenv(name);

    if (value.data) {
        value.len = ngx_strlen(value.data);

        return ngx_http_a2a_copy(cf->pool, text, &value);
    }

    /* "nginx -s" reads the configuration only to find the master process */

    if (ngx_process == NGX_PROCESS_SIGNALLER) {
        *text = *arg;
        return NGX_OK;
    }

    return ngx_http_a2a_conf_error(
        cf,
        "the environment variable \"%s\" is not set; set it "
        "where nginx is started, and keep it over a binary "
        "upgrade with the \"env\" directive",
        name);
}


/* drops a byte order mark and the white space around the text */

static ngx_int_t
ngx_http_a2a_conf_tidy(ngx_conf_t *cf, const char *what, ngx_str_t *name,
                       ngx_str_t *text)
{
    if (ngx_http_a2a_starts(text, "\xff\xfe")
        || ngx_http_a2a_starts(text, "\xfe\xff"))
    {
        return ngx_http_a2a_conf_error(
            cf, "the %s in %V is saved as UTF-16; save it as UTF-8", what,
            name);
    }

    if (ngx_http_a2a_starts(text, "\xef\xbb\xbf")) {
        text->data += 3;
        text->len -= 3;
    }

    ngx_http_a2a_trim(text);

    if (text->len == 0) {
        return ngx_http_a2a_conf_error(cf, "the %s in %V is empty", what, name);
    }

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_conf_text(ngx_conf_t *cf, ngx_str_t *text)
{
    u_char   *p, *to, *last;
    size_t    n;
    ngx_str_t name = *text;

    if (!ngx_http_a2a_starts(text, "file:")) {
        return NGX_OK;
    }

    if (ngx_http_a2a_conf_read(cf, "text", NGX_HTTP_A2A_TEXT_MAX, &name, text)
            != NGX_OK
        || ngx_http_a2a_conf_tidy(cf, "text", &name, text) != NGX_OK)
    {
        return NGX_ERROR;
    }

    last = text->data + text->len;

    for (p = to = text->data; p < last; p += n) {
        n = (*p < 0x80) ? 1 : ngx_http_a2a_utf8_length(p, last - p);

        if (n == 0 || *p == '\0') {
            return ngx_http_a2a_conf_error(
                cf, "the text in %V is not UTF-8 at byte %uz; save it as UTF-8",
                &name, (size_t) (p - text->data));
        }

        if (*p != CR || p + 1 == last || p[1] != LF) {
            to = ngx_movemem(to, p, n);
        }
    }

    text->len = to - text->data;

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_conf_secret(ngx_conf_t *cf, ngx_str_t *arg, ngx_str_t *secret)
{
    size_t    i;
    ngx_int_t rc;
    ngx_str_t name = *arg, text = *arg;

    if (ngx_http_a2a_starts(arg, "file:")) {
        rc = ngx_http_a2a_conf_read(cf, "secret", NGX_HTTP_A2A_SECRET_MAX,
                                    &name, &text);

    } else if (ngx_http_a2a_starts(arg, "env:")) {
        rc = ngx_http_a2a_conf_env(cf, arg, &text);

    } else {
        ngx_str_set(&name, "the directive");
        rc = ngx_http_a2a_conf_literal(cf, arg);
    }

    if (rc != NGX_OK
        || ngx_http_a2a_conf_tidy(cf, "secret", &name, &text) != NGX_OK)
    {
        return NGX_ERROR;
    }

    for (i = 0; i < text.len; i++) {
        if (text.data[i] < ' ' || text.data[i] == 0x7f) {
            return ngx_http_a2a_conf_error(
                cf,
                "the secret in %V has a line break or a control character; "
                "it must be one line of text",
                &name);
        }
    }

    *secret = text;

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_conf_time(ngx_conf_t *cf, ngx_str_t *arg, ngx_msec_t *time)
{
    ngx_int_t n;

    n = ngx_parse_time(arg, 0);

    if (n <= 0) {
        return ngx_http_a2a_conf_error(
            cf,
            "invalid time \"%V\", it must be above zero, such as 500ms, 30s "
            "or 5m",
            arg);
    }

    *time = n;

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_conf_count(ngx_conf_t *cf, ngx_str_t *arg, ngx_uint_t *n)
{
    ngx_int_t value;

    value = ngx_atoi(arg->data, arg->len);

    if (value <= 0) {
        return ngx_http_a2a_conf_error(
            cf, "invalid number \"%V\", it must be digits alone and above zero",
            arg);
    }

    *n = value;

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_conf_list(ngx_conf_t *cf, ngx_str_t *arg, ngx_array_t **list)
{
    ngx_str_t word, *item, rest = *arg;

    if (*list == NULL) {
        *list = ngx_array_create(cf->pool, 4, sizeof(ngx_str_t));
        if (*list == NULL) {
            return NGX_ERROR;
        }
    }

    while (rest.len) {
        ngx_http_a2a_cut(&rest, ',', &word, &rest);
        ngx_http_a2a_trim(&word);

        if (word.len == 0) {
            continue;
        }

        item = ngx_array_push(*list);
        if (item == NULL) {
            return NGX_ERROR;
        }

        *item = word;
    }

    return NGX_OK;
}


static char *
ngx_http_a2a_conf_line(ngx_conf_t *cf, ngx_command_t *dummy, void *data)
{
    char                 *rv;
    ngx_str_t            *name;
    ngx_uint_t            n;
    ngx_command_t        *cmd;
    ngx_http_a2a_block_t *block = data;

    name = cf->args->elts;
    n = cf->args->nelts - 1;

    if (ngx_http_a2a_is(name, "include") && n == 1) {
        return ngx_conf_include(cf, dummy, data);
    }

    for (cmd = block->commands; cmd->name.len; cmd++) {
        if (ngx_http_a2a_equal(&cmd->name, name)) {
            break;
        }
    }

    if (cmd->name.len == 0) {
        return ngx_http_a2a_reject(
            cf, "unknown directive \"%V\" in the \"%V\" block", name,
            &block->name);
    }

    /* NGX_CONF_NOARGS, NGX_CONF_TAKE1 and so on are consecutive bits */

    if (!(cmd->type & NGX_CONF_ANY) && !(cmd->type & NGX_CONF_FLAG && n == 1)
        && !(cmd->type & NGX_CONF_1MORE && n >= 1)
        && !(cmd->type & NGX_CONF_2MORE && n >= 2)
        && !(n < NGX_CONF_MAX_ARGS && cmd->type & (NGX_CONF_NOARGS << n)))
    {
        return ngx_http_a2a_reject(
            cf,
            "invalid number of arguments in \"%V\" directive; quote text that "
            "has spaces, and end each line with \";\"",
            name);
    }

    rv = cmd->set(cf, cmd, block->conf);

    if (rv != NGX_CONF_OK && rv != NGX_CONF_ERROR) {
        return ngx_http_a2a_reject(cf, "\"%V\" directive %s", &cmd->name, rv);
    }

    return rv;
}


char *
ngx_http_a2a_conf_block(ngx_conf_t *cf, ngx_command_t *commands, void *conf)
{
    ngx_buf_t           *b;
    ngx_conf_t           inner;
    ngx_http_a2a_block_t block;

    block.commands = commands;
    block.conf = conf;
    block.name = *(ngx_str_t *) cf->args->elts;

    /* the outer directive keeps its own arguments */

    inner = *cf;
    inner.handler = ngx_http_a2a_conf_line;
    inner.handler_conf = (void *) &block;

    inner.args = ngx_array_create(cf->temp_pool, 8, sizeof(ngx_str_t));
    if (inner.args == NULL) {
        return NGX_CONF_ERROR;
    }

    if (ngx_conf_parse(&inner, NULL) == NGX_CONF_OK) {
        return NGX_CONF_OK;
    }

    /* nginx has said no more than that the brace is unexpected */

    b = cf->conf_file->buffer;

    if (b && b->pos > b->start && b->pos[-1] == '{') {
        return ngx_http_a2a_reject(
            cf, "put quotes around a value that has \"{\", as in "
                "\"http://host/orders/{id}\" or '{\"type\": \"object\"}'");
    }

    return NGX_CONF_ERROR;
}


char *
ngx_http_a2a_conf_generate(ngx_conf_t *cf, ngx_str_t *text)
{
    size_t          i;
    ngx_buf_t      *b;
    ngx_conf_t      inner;
    ngx_conf_file_t file;

    b = ngx_create_temp_buf(cf->temp_pool, text->len + 2);
    if (b == NULL) {
        return NGX_CONF_ERROR;
    }

    /* on one line, so that errors point at the user's directive */

    for (i = 0; i < text->len; i++) {
        *b->last++ = (text->data[i] == LF) ? ' ' : text->data[i];
    }

    b->last = ngx_cpymem(b->last, " }", 2);

    /* given a descriptor, nginx parses a block, up to the closing brace */

    ngx_memzero(&file, sizeof(ngx_conf_file_t));

    file.file.fd = cf->conf_file->file.fd;
    file.file.name = cf->conf_file->file.name;
    file.file.log = cf->log;
    file.line = cf->conf_file->line;
    file.buffer = b;

    inner = *cf;
    inner.conf_file = &file;
    inner.handler = NULL;

    inner.args = ngx_array_create(cf->pool, 8, sizeof(ngx_str_t));
    if (inner.args == NULL) {
        return NGX_CONF_ERROR;
    }

    return ngx_conf_parse(&inner, NULL);
}


ngx_int_t
ngx_http_a2a_conf_quote(ngx_conf_t *cf, ngx_str_t *word, ngx_str_t *quoted)
{
    size_t  i;
    u_char *p, *start, c;

    start = ngx_pnalloc(cf->temp_pool, word->len * 2 + 2);
    if (start == NULL) {
        return NGX_ERROR;
    }

    p = start;
    *p++ = '"';

    for (i = 0; i < word->len; i++) {
        c = word->data[i];

        if (c == '"' || c == '\\' || c == LF) {
            *p++ = '\\';
        }

        *p++ = (c == LF) ? 'n' : c;
    }

    *p++ = '"';

    quoted->data = start;
    quoted->len = p - start;

    return NGX_OK;
}


ngx_module_t *
ngx_http_a2a_module_named(ngx_cycle_t *cycle, const char *name)
{
    ngx_module_t **m;

    for (m = cycle->modules; *m; m++) {
        if (ngx_strcmp((*m)->name, name) == 0) {
            break;
        }
    }

    return *m;
}
