
/* The lines of an a2a_skill block that describe an HTTP service. */


#include "conf/ngx_http_a2a_conf.h"
#include "skill/service/ngx_http_a2a_service.h"


/* by ngx_http_a2a_body_e */
static const struct {
    ngx_str_t name;
    ngx_str_t input_modes;
} ngx_http_a2a_bodies[] = {
    { ngx_string("task"), ngx_string("*/*") },
    { ngx_string("text"), ngx_string("text/*") },
    { ngx_string("data"), ngx_string("application/json") },
};

static const ngx_str_t ngx_http_a2a_service_output =
    ngx_string("text/plain,application/json");


static ngx_uint_t
ngx_http_a2a_host_has_placeholder(const ngx_str_t *url)
{
    ngx_str_t host, rest;

    if (ngx_http_a2a_starts(url, "/")) {
        return 0;
    }

    if (ngx_http_a2a_cut(url, '/', &host, &rest)
        && ngx_http_a2a_take(&rest, "/")) {
        ngx_http_a2a_cut(&rest, '/', &host, &rest);
    }

    ngx_http_a2a_cut(&host, '?', &host, &rest);

    /* a password may hold anything */

    while (ngx_http_a2a_cut(&host, '@', &host, &rest)) {
        host = rest;
    }

    return ngx_http_a2a_cut(&host, '{', &host, &rest)
           && (host.len == 0 || host.data[host.len - 1] != '$');
}


char *
ngx_http_a2a_pass_line(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_skill_conf_t *scf = conf;

    ngx_int_t  rc;
    ngx_str_t *value;
    ngx_uint_t i;

    if (scf->skill.target) {
        return ngx_http_a2a_reject(cf, "\"pass\" is duplicate");
    }

    value = cf->args->elts;

    if (ngx_http_a2a_host_has_placeholder(&value[1])) {
        return ngx_http_a2a_reject(
            cf, "invalid target: a placeholder cannot be in the host or the "
                "port; put it after a \"/\" or in the query");
    }

    scf->skill.target = ngx_http_a2a_target(cf, &value[1]);
    if (scf->skill.target == NULL) {
        return NGX_CONF_ERROR;
    }

    for (i = 2; i < cf->args->nelts; i++) {
        rc = ngx_http_a2a_target_option(cf, scf->skill.target, &value[i]);

        if (rc == NGX_DECLINED) {
            return ngx_http_a2a_reject(cf,
                                       "invalid parameter %ui of \"pass\"; "
                                       "expected timeout= or ca=",
                                       i);
        }

        if (rc != NGX_OK) {
            return NGX_CONF_ERROR;
        }
    }

    return NGX_CONF_OK;
}


static ngx_int_t
ngx_http_a2a_method_line(ngx_conf_t *cf, ngx_http_a2a_words_t *line,
                         ngx_http_a2a_skill_t *skill)
{
    ngx_str_t *name = line->list->elts;
    ngx_uint_t i;

    static const ngx_uint_t methods[] = { NGX_HTTP_GET, NGX_HTTP_POST,
                                          NGX_HTTP_PUT, NGX_HTTP_PATCH,
                                          NGX_HTTP_DELETE };

    for (i = 0; i < sizeof(methods) / sizeof(methods[0]); i++) {
        if (ngx_http_a2a_is_word(name, ngx_http_a2a_method_name(methods[i]))) {
            ngx_http_a2a_service_of(skill)->method = methods[i];
            skill->idempotent |= (methods[i] == NGX_HTTP_GET);

            return NGX_OK;
        }
    }

    return ngx_http_a2a_conf_error(
        cf, "unknown method \"%V\"; use GET, POST, PUT, PATCH or DELETE", name);
}


static ngx_int_t
ngx_http_a2a_schema_line(ngx_conf_t *cf, ngx_http_a2a_words_t *line,
                         ngx_http_a2a_skill_t *skill)
{
    return ngx_http_a2a_conf_schema(cf, line, &skill->schema);
}


/* splits a JSON Pointer into its names, in place */

static ngx_int_t
ngx_http_a2a_poll_pointer(ngx_conf_t *cf, ngx_str_t *arg, ngx_array_t **names)
{
    size_t     i, n;
    ngx_str_t  rest = *arg, *name;
    ngx_uint_t more;

    if (!ngx_http_a2a_take(&rest, "/")) {
        return ngx_http_a2a_conf_error(
            cf,
            "\"status=%V\" is not a JSON Pointer; write it as in "
            "status=/job/state",
            arg);
    }

    *names = ngx_array_create(cf->pool, 2, sizeof(ngx_str_t));

    do {
        name = *names ? ngx_array_push(*names) : NULL;
        if (name == NULL) {
            return NGX_ERROR;
        }

        more = ngx_http_a2a_cut(&rest, '/', name, &rest);

        for (i = 0, n = 0; i < name->len; i++, n++) {
            if (name->data[i] == '~' && i + 1 < name->len
                && (name->data[i + 1] == '0' || name->data[i + 1] == '1'))
            {
                name->data[n] = (name->data[++i] == '0') ? '~' : '/';

            } else {
                name->data[n] = name->data[i];
            }
        }

        name->len = n;

    } while (more);

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_poll_words(ngx_conf_t *cf, ngx_str_t *arg, ngx_str_t *value,
                        ngx_array_t **words)
{
    if (ngx_http_a2a_conf_list(cf, value, words) != NGX_OK) {
        return NGX_ERROR;
    }

    return (*words)->nelts ? NGX_OK
                           : ngx_http_a2a_conf_error(
                               cf, "\"%V\" of \"poll\" has no words", arg);
}


static ngx_int_t
ngx_http_a2a_poll_line(ngx_conf_t *cf, ngx_http_a2a_words_t *line,
                       ngx_http_a2a_skill_t *skill)
{
    ngx_int_t                 rc;
    ngx_str_t                *arg = line->list->elts, value;
    ngx_uint_t                i;
    ngx_http_a2a_poll_conf_t *poll = &ngx_http_a2a_service_of(skill)->poll;

    if (line->list->nelts == 1
        && (ngx_http_a2a_is_word(arg, "off")
            || ngx_http_a2a_is_word(arg, "on")))
    {
        poll->off = ngx_http_a2a_is_word(arg, "off");
        return NGX_OK;
    }

    for (i = 0, rc = NGX_OK; i < line->list->nelts && rc == NGX_OK; i++) {
        if (ngx_http_a2a_conf_option(&arg[i], "every", &value) && !poll->every)
        {
            rc = ngx_http_a2a_conf_time(cf, &value, &poll->every);

        } else if (ngx_http_a2a_conf_option(&arg[i], "status", &value)
                   && !poll->status) {
            rc = ngx_http_a2a_poll_pointer(cf, &value, &poll->status);

        } else if (ngx_http_a2a_conf_option(&arg[i], "working", &value)) {
            rc = ngx_http_a2a_poll_words(cf, &arg[i], &value, &poll->working);

        } else if (ngx_http_a2a_conf_option(&arg[i], "failed", &value)) {
            rc = ngx_http_a2a_poll_words(cf, &arg[i], &value, &poll->failed);

        } else {
            rc = ngx_http_a2a_conf_error(
                cf,
                "invalid or repeated parameter \"%V\" of \"poll\"; expected "
                "every=, status=, working=a,b and failed=a,b, or \"off\" alone",
                &arg[i]);
        }
    }

    return rc;
}


/* reads the lines that were kept as words; a mistake names its own line */

static ngx_int_t
ngx_http_a2a_service_lines(ngx_conf_t *cf, ngx_http_a2a_skill_conf_t *scf)
{
    ngx_uint_t i;

    const struct {
        ngx_http_a2a_words_t *line;
        ngx_int_t (*read)(ngx_conf_t *cf, ngx_http_a2a_words_t *line,
                          ngx_http_a2a_skill_t *skill);
    } lines[] = {
        { scf->method, ngx_http_a2a_method_line },
        { scf->schema, ngx_http_a2a_schema_line },
        { scf->poll, ngx_http_a2a_poll_line },
    };

    for (i = 0; i < sizeof(lines) / sizeof(lines[0]); i++) {
        if (lines[i].line == NULL) {
            continue;
        }

        ngx_http_a2a_conf_move_to(cf, &lines[i].line->place);

        if (lines[i].read(cf, lines[i].line, &scf->skill) != NGX_OK) {
            return NGX_ERROR;
        }
    }

    ngx_http_a2a_conf_move_to(cf, &scf->place);

    return NGX_OK;
}


/* once the method and the schema are known */

static ngx_int_t
ngx_http_a2a_service_input(ngx_conf_t *cf, ngx_http_a2a_skill_conf_t *scf)
{
    ngx_uint_t              placeholders;
    const char             *wrong;
    ngx_http_a2a_skill_t   *skill = &scf->skill;
    ngx_http_a2a_service_t *service = ngx_http_a2a_service_of(skill);

    wrong = ngx_http_a2a_placeholders(&skill->target->path, &placeholders);

    if (wrong) {
        return ngx_http_a2a_conf_error(
            cf, "invalid target of the skill \"%V\": the URL %s", &skill->id,
            wrong);
    }

    service->builds_uri =
        placeholders || !ngx_http_a2a_service_has_body(service);

    if (scf->body.len == 0) {
        skill->body = (service->builds_uri || skill->schema.len)
                          ? NGX_HTTP_A2A_BODY_DATA
                          : NGX_HTTP_A2A_BODY_TASK;
        return NGX_OK;
    }

    while (!ngx_http_a2a_equal(&scf->body,
                               &ngx_http_a2a_bodies[skill->body].name)) {
        if (++skill->body > NGX_HTTP_A2A_BODY_DATA) {
            return ngx_http_a2a_conf_error(
                cf,
                "unknown body \"%V\" of the skill \"%V\"; use task, text or "
                "data",
                &scf->body, &skill->id);
        }
    }

    if (service->builds_uri && skill->body != NGX_HTTP_A2A_BODY_DATA) {
        return ngx_http_a2a_conf_error(
            cf, "the skill \"%V\" needs \"body data\", as %s", &skill->id,
            placeholders ? "a placeholder stands for a member of the data "
                           "(write a brace itself as %7B or %7D)"
                         : "its method sends a query and no body");
    }

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_finish_service(ngx_conf_t *cf, ngx_http_a2a_skill_conf_t *scf)
{
    ngx_http_a2a_skill_t   *skill;
    ngx_http_a2a_service_t *service;

    skill = &scf->skill;

    if (skill->prompt.len || skill->model.len) {
        return ngx_http_a2a_conf_error(
            cf,
            "the skill \"%V\" has \"pass\", for a service, and \"prompt\" or "
            "\"model\", for an LLM; keep one kind",
            &skill->id);
    }

    service = ngx_pcalloc(cf->pool, sizeof(ngx_http_a2a_service_t));
    if (service == NULL) {
        return NGX_ERROR;
    }

    service->method = NGX_HTTP_POST;
    service->shows_4xx = (scf->method || scf->schema);

    skill->data = service;

    if (ngx_http_a2a_service_lines(cf, scf) != NGX_OK
        || ngx_http_a2a_service_input(cf, scf) != NGX_OK
        || ngx_http_a2a_skill_target_finish(cf, scf) != NGX_OK)
    {
        return NGX_ERROR;
    }

    skill->executor = &ngx_http_a2a_service_executor;

    return ngx_http_a2a_skill_defaults(
        cf, skill, skill->id, ngx_http_a2a_bodies[skill->body].input_modes,
        ngx_http_a2a_service_output);
}
