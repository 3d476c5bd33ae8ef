
/* The plain settings: their directives, defaults and inheritance. */


#include "conf/ngx_http_a2a_conf.h"


#define NGX_HTTP_A2A_PLAIN_ID_MAX  64
#define NGX_HTTP_A2A_TASK_SIZE_MIN 1024
#define NGX_HTTP_A2A_TASK_SIZE_MAX (256 * 1024 * 1024)


ngx_http_a2a_place_t
ngx_http_a2a_here(ngx_conf_t *cf)
{
    ngx_http_a2a_place_t place;

    place.file = cf->conf_file->file.name;
    place.line = cf->conf_file->line;

    return place;
}


void
ngx_http_a2a_conf_move_to(ngx_conf_t *cf, ngx_http_a2a_place_t *place)
{
    cf->conf_file->file.name = place->file;
    cf->conf_file->line = place->line;
}


ngx_int_t
ngx_http_a2a_check_id(ngx_conf_t *cf, const char *what, ngx_str_t *id)
{
    size_t i;
    u_char c;

    for (i = 0; i < id->len; i++) {
        c = ngx_tolower(id->data[i]);

        if (!(c >= 'a' && c <= 'z') && !(c >= '0' && c <= '9')
            && (i == 0 || (c != '-' && c != '_' && c != '.')))
        {
            break;
        }
    }

    if (i == id->len && i > 0 && i <= NGX_HTTP_A2A_PLAIN_ID_MAX) {
        return NGX_OK;
    }

    return ngx_http_a2a_conf_error(
        cf,
        "invalid %s \"%V\": use up to %d letters, digits, \"-\", \"_\" and "
        "\".\", starting with a letter or a digit",
        what, id, NGX_HTTP_A2A_PLAIN_ID_MAX);
}


ngx_int_t
ngx_http_a2a_conf_compile(ngx_conf_t *cf, ngx_str_t *text,
                          ngx_http_complex_value_t *value)
{
    ngx_http_compile_complex_value_t ccv;

    ngx_memzero(&ccv, sizeof(ngx_http_compile_complex_value_t));

    ccv.cf = cf;
    ccv.value = text;
    ccv.complex_value = value;

    return ngx_http_compile_complex_value(&ccv);
}


void *
ngx_http_a2a_create_loc_conf(ngx_conf_t *cf)
{
    ngx_http_a2a_loc_conf_t *conf;

    conf = ngx_pcalloc(cf->pool, sizeof(ngx_http_a2a_loc_conf_t));
    if (conf == NULL) {
        return NULL;
    }

    conf->enable = NGX_CONF_UNSET;

    conf->space = NGX_CONF_UNSET_PTR;
    conf->management = NGX_CONF_UNSET_PTR;
    conf->default_model = NGX_CONF_UNSET_PTR;
    conf->default_skill = NGX_CONF_UNSET_PTR;
    conf->models = NGX_CONF_UNSET_PTR;
    conf->builtins = NGX_CONF_UNSET_PTR;
    conf->keys = NGX_CONF_UNSET_PTR;
    conf->identity = NGX_CONF_UNSET_PTR;
    conf->issuers = NGX_CONF_UNSET_PTR;
    conf->skills = NGX_CONF_UNSET_PTR;
    conf->pass = NGX_CONF_UNSET_PTR;
    conf->gateway = NGX_CONF_UNSET_PTR;
    conf->push = NGX_CONF_UNSET_PTR;
    conf->decision_log = NGX_CONF_UNSET_PTR;
    conf->cors = NGX_CONF_UNSET_PTR;
    conf->otel = NGX_CONF_UNSET_PTR;

    conf->require_key = NGX_CONF_UNSET;
    conf->require_login = NGX_CONF_UNSET;

    conf->task_ttl = NGX_CONF_UNSET_MSEC;
    conf->task_retention = NGX_CONF_UNSET_MSEC;
    conf->input_timeout = NGX_CONF_UNSET_MSEC;
    conf->context_ttl = NGX_CONF_UNSET_MSEC;
    conf->heartbeat = NGX_CONF_UNSET_MSEC;
    conf->task_max_size = NGX_CONF_UNSET_SIZE;
    conf->mcp = NGX_CONF_UNSET;
    conf->takeovers = NGX_CONF_UNSET_UINT;
    conf->max_tasks = NGX_CONF_UNSET_UINT;
    conf->max_tasks_per_caller = NGX_CONF_UNSET_UINT;

    return conf;
}


static void
ngx_http_a2a_merge(ngx_http_a2a_loc_conf_t *conf, ngx_http_a2a_loc_conf_t *prev)
{
    ngx_uint_t i;

    ngx_conf_merge_ptr_value(conf->space, prev->space, NULL);
    ngx_conf_merge_ptr_value(conf->management, prev->management, NULL);
    ngx_conf_merge_ptr_value(conf->default_model, prev->default_model, NULL);
    ngx_conf_merge_ptr_value(conf->default_skill, prev->default_skill, NULL);
    ngx_conf_merge_ptr_value(conf->models, prev->models, NULL);
    ngx_conf_merge_ptr_value(conf->builtins, prev->builtins, NULL);
    ngx_conf_merge_ptr_value(conf->keys, prev->keys, NULL);
    ngx_conf_merge_ptr_value(conf->identity, prev->identity, NULL);
    ngx_conf_merge_ptr_value(conf->issuers, prev->issuers, NULL);
    ngx_conf_merge_ptr_value(conf->skills, prev->skills, NULL);
    ngx_conf_merge_ptr_value(conf->pass, prev->pass, NULL);
    ngx_conf_merge_ptr_value(conf->gateway, prev->gateway, NULL);
    ngx_conf_merge_ptr_value(conf->push, prev->push, NULL);
    ngx_conf_merge_ptr_value(conf->decision_log, prev->decision_log, NULL);
    ngx_conf_merge_ptr_value(conf->cors, prev->cors, NULL);
    ngx_conf_merge_ptr_value(conf->otel, prev->otel, NULL);

    for (i = 0; i < NGX_HTTP_A2A_DIRECTIVE_SKILLS; i++) {
        if (conf->directive_skills[i] == NULL) {
            conf->directive_skills[i] = prev->directive_skills[i];
        }
    }

    ngx_conf_merge_value(conf->require_key, prev->require_key, NGX_CONF_UNSET);
    ngx_conf_merge_value(conf->require_login, prev->require_login, 1);

    ngx_conf_merge_msec_value(conf->task_ttl, prev->task_ttl, 300000);
    ngx_conf_merge_msec_value(conf->task_retention, prev->task_retention,
                              600000);
    ngx_conf_merge_msec_value(conf->input_timeout, prev->input_timeout,
                              3600000);
    ngx_conf_merge_msec_value(conf->context_ttl, prev->context_ttl, 3600000);
    ngx_conf_merge_msec_value(conf->heartbeat, prev->heartbeat, 3000);
    ngx_conf_merge_size_value(conf->task_max_size, prev->task_max_size,
                              (size_t) 8 * 1024 * 1024);
    ngx_conf_merge_value(conf->mcp, prev->mcp, 0);
    ngx_conf_merge_uint_value(conf->takeovers, prev->takeovers, 3);
    ngx_conf_merge_uint_value(conf->max_tasks, prev->max_tasks, 20000);
    ngx_conf_merge_uint_value(conf->max_tasks_per_caller,
                              prev->max_tasks_per_caller, 0);

    if (conf->card == NULL) {
        conf->card = prev->card;

    } else if (prev->card) {
        ngx_http_a2a_inherit_card(conf->card, prev->card);
    }
}


static void
ngx_http_a2a_inherit_level(void **loc_conf, ngx_http_a2a_loc_conf_t *prev)
{
    ngx_queue_t               *q;
    ngx_http_a2a_loc_conf_t   *conf;
    ngx_http_core_loc_conf_t  *clcf, *inner;
    ngx_http_location_queue_t *lq;

    conf = loc_conf[ngx_http_a2a_module.ctx_index];
    clcf = loc_conf[ngx_http_core_module.ctx_index];

    ngx_http_a2a_merge(conf, prev);

    if (clcf->locations == NULL) {
        return;
    }

    for (q = ngx_queue_head(clcf->locations);
         q != ngx_queue_sentinel(clcf->locations); q = ngx_queue_next(q))
    {
        lq = (ngx_http_location_queue_t *) q;
        inner = lq->exact ? lq->exact : lq->inclusive;

        ngx_http_a2a_inherit_level(inner->loc_conf, conf);
    }
}


void
ngx_http_a2a_inherit_settings(ngx_conf_t *cf)
{
    ngx_uint_t                 i;
    ngx_http_a2a_loc_conf_t   *http;
    ngx_http_core_srv_conf_t **servers;
    ngx_http_core_main_conf_t *cmcf;

    http = ngx_http_conf_get_module_loc_conf(cf, ngx_http_a2a_module);
    cmcf = ngx_http_conf_get_module_main_conf(cf, ngx_http_core_module);
    servers = cmcf->servers.elts;

    for (i = 0; i < cmcf->servers.nelts; i++) {
        ngx_http_a2a_inherit_level(servers[i]->ctx->loc_conf, http);
    }
}


char *
ngx_http_a2a_text_directive(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_str_t *text, *value, trimmed;

    text = ngx_http_a2a_field(conf, cmd);
    value = cf->args->elts;

    if (text->data) {
        return ngx_http_a2a_reject(cf, "\"%V\" is duplicate", &value[0]);
    }

    trimmed = value[1];
    ngx_http_a2a_trim(&trimmed);

    if (trimmed.len == 0) {
        return ngx_http_a2a_reject(cf,
                                   "\"%V\" is blank; give it a value or "
                                   "leave it out",
                                   &value[0]);
    }

    *text = trimmed;

    return NGX_CONF_OK;
}


static char *
ngx_http_a2a_add_words(ngx_conf_t *cf, ngx_array_t **list)
{
    ngx_str_t *value;
    ngx_uint_t i;

    value = cf->args->elts;

    for (i = 1; i < cf->args->nelts; i++) {
        if (ngx_http_a2a_conf_list(cf, &value[i], list) != NGX_OK) {
            return NGX_CONF_ERROR;
        }
    }

    if (*list == NULL || (*list)->nelts == 0) {
        return ngx_http_a2a_reject(cf, "\"%V\" names nothing", &value[0]);
    }

    return NGX_CONF_OK;
}


char *
ngx_http_a2a_list_directive(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    return ngx_http_a2a_add_words(cf, ngx_http_a2a_field(conf, cmd));
}


char *
ngx_http_a2a_word_directive(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_str_t            *value;
    ngx_http_a2a_word_t **word;

    word = ngx_http_a2a_field(conf, cmd);
    value = cf->args->elts;

    if (*word != NGX_CONF_UNSET_PTR) {
        return "is duplicate";
    }

    if (value[1].len == 0) {
        return "has an empty value";
    }

    *word = ngx_palloc(cf->pool, sizeof(ngx_http_a2a_word_t));
    if (*word == NULL) {
        return NGX_CONF_ERROR;
    }

    (*word)->value = value[1];
    (*word)->place = ngx_http_a2a_here(cf);

    return NGX_CONF_OK;
}


char *
ngx_http_a2a_words_directive(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_words_t **words;

    words = ngx_http_a2a_field(conf, cmd);

    if (*words != NGX_CONF_UNSET_PTR) {
        return "is duplicate";
    }

    *words = ngx_pcalloc(cf->pool, sizeof(ngx_http_a2a_words_t));
    if (*words == NULL) {
        return NGX_CONF_ERROR;
    }

    (*words)->place = ngx_http_a2a_here(cf);

    return ngx_http_a2a_add_words(cf, &(*words)->list);
}


char *
ngx_http_a2a_time_directive(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_str_t  *value;
    ngx_msec_t *time;

    time = ngx_http_a2a_field(conf, cmd);
    value = cf->args->elts;

    if (*time != NGX_CONF_UNSET_MSEC) {
        return "is duplicate";
    }

    if (ngx_http_a2a_conf_time(cf, &value[1], time) != NGX_OK) {
        return NGX_CONF_ERROR;
    }

    return NGX_CONF_OK;
}


char *
ngx_http_a2a_namespace_directive(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_str_t *value;

    value = cf->args->elts;

    if (ngx_http_a2a_check_id(cf, "namespace", &value[1]) != NGX_OK) {
        return NGX_CONF_ERROR;
    }

    return ngx_http_a2a_word_directive(cf, cmd, conf);
}


char *
ngx_http_a2a_max_size_directive(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_loc_conf_t *alcf = conf;

    char *rv;

    rv = ngx_conf_set_size_slot(cf, cmd, conf);
    if (rv != NGX_CONF_OK) {
        return rv;
    }

    if (alcf->task_max_size < NGX_HTTP_A2A_TASK_SIZE_MIN
        || alcf->task_max_size > NGX_HTTP_A2A_TASK_SIZE_MAX)
    {
        return "must be between 1k and 256m";
    }

    return NGX_CONF_OK;
}


char *
ngx_http_a2a_max_tasks_directive(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_loc_conf_t *alcf = conf;

    ngx_str_t *value, share;

    if (alcf->max_tasks != NGX_CONF_UNSET_UINT) {
        return "is duplicate";
    }

    value = cf->args->elts;
    alcf->max_tasks_per_caller = 0;

    if (ngx_http_a2a_conf_count(cf, &value[1], &alcf->max_tasks) != NGX_OK) {
        return NGX_CONF_ERROR;
    }

    if (cf->args->nelts == 2) {
        return NGX_CONF_OK;
    }

    if (!ngx_http_a2a_conf_option(&value[2], "per_caller", &share)) {
        return ngx_http_a2a_reject(cf,
                                   "invalid parameter \"%V\"; expected "
                                   "per_caller=NUMBER",
                                   &value[2]);
    }

    if (ngx_http_a2a_conf_count(cf, &share, &alcf->max_tasks_per_caller)
        != NGX_OK) {
        return NGX_CONF_ERROR;
    }

    return NGX_CONF_OK;
}


char *
ngx_http_a2a_takeover_directive(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_loc_conf_t *alcf = conf;

    ngx_int_t  n;
    ngx_str_t *value;

    if (alcf->takeovers != NGX_CONF_UNSET_UINT) {
        return "is duplicate";
    }

    value = cf->args->elts;

    n = ngx_http_a2a_is_word(&value[1], "off")
            ? 0
            : ngx_atoi(value[1].data, value[1].len);

    if (n == NGX_ERROR) {
        return "takes a number of tries, or \"off\"";
    }

    alcf->takeovers = n;

    return NGX_CONF_OK;
}


char *
ngx_http_a2a_log_directive(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_loc_conf_t *alcf = conf;

    ngx_str_t          *value, path;
    ngx_http_a2a_log_t *log;

    if (alcf->decision_log != NGX_CONF_UNSET_PTR) {
        return "is duplicate";
    }

    value = cf->args->elts;

    if (cf->args->nelts == 3 && !ngx_http_a2a_is(&value[2], "content")) {
        return ngx_http_a2a_reject(
            cf, "invalid parameter \"%V\"; expected \"content\"", &value[2]);
    }

    if (ngx_http_a2a_is(&value[1], "off")) {
        alcf->decision_log = NULL;
        return NGX_CONF_OK;
    }

    if (value[1].len == 0 || ngx_http_a2a_is(&value[1], "on")
        || ngx_http_a2a_is(&value[1], "stdout")
        || ngx_http_a2a_is(&value[1], "syslog")
        || ngx_http_script_variables_count(&value[1]))
    {
        return "takes the path of a file without variables, such as "
               "/dev/stdout, or \"stderr\", \"syslog:server=ADDRESS\" or "
               "\"off\"";
    }

    log = ngx_pcalloc(cf->pool, sizeof(ngx_http_a2a_log_t));
    if (log == NULL) {
        return NGX_CONF_ERROR;
    }

    alcf->decision_log = log;
    log->content = (cf->args->nelts == 3);
    path = value[1];

    /* nginx cuts the parameters of syslog apart in place */

    if (ngx_http_a2a_copy(cf->pool, &log->name, &path) != NGX_OK) {
        return NGX_CONF_ERROR;
    }

    if (ngx_http_a2a_starts(&path, "syslog:")) {
        log->syslog = ngx_pcalloc(cf->pool, sizeof(ngx_syslog_peer_t));

        return log->syslog ? ngx_syslog_process_conf(cf, log->syslog)
                           : NGX_CONF_ERROR;
    }

    /* as for error_log; nginx would else send it to the error log's file */

    if (ngx_http_a2a_is(&path, "stderr")) {
        ngx_str_null(&path);
        cf->cycle->log_use_stderr = 1;
    }

    log->file = ngx_conf_open_file(cf->cycle, &path);

    return log->file ? NGX_CONF_OK : NGX_CONF_ERROR;
}
