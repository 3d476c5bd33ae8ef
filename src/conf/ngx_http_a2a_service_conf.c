
/* The lines of an a2a_skill block that describe an HTTP service. */


#include "conf/ngx_http_a2a_conf.h"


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


ngx_int_t
ngx_http_a2a_finish_service(ngx_conf_t *cf, ngx_http_a2a_skill_conf_t *scf)
{
    ngx_http_a2a_skill_t *skill;

    skill = &scf->skill;

    if (skill->prompt.len || skill->model.len) {
        return ngx_http_a2a_conf_error(
            cf,
            "the skill \"%V\" has \"pass\", for a service, and \"prompt\" or "
            "\"model\", for an LLM; keep one kind",
            &skill->id);
    }

    while (scf->body.len
           && !ngx_http_a2a_equal(&scf->body,
                                  &ngx_http_a2a_bodies[skill->body].name))
    {
        if (++skill->body > NGX_HTTP_A2A_BODY_DATA) {
            return ngx_http_a2a_conf_error(
                cf,
                "unknown body \"%V\" of the skill \"%V\"; use task, text or "
                "data",
                &scf->body, &skill->id);
        }
    }

    if (scf->timeout.len
        && ngx_http_a2a_conf_time(cf, &scf->timeout, &skill->target->timeout)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    if (scf->ca.len) {
        skill->target->ca = scf->ca;
    }

    if (ngx_http_a2a_target_finish(cf, skill->target, skill->key.len != 0)
        != NGX_OK)
    {
        return NGX_ERROR;
    }

    skill->executor = &ngx_http_a2a_service_executor;

    return ngx_http_a2a_skill_defaults(
        cf, skill, skill->id, ngx_http_a2a_bodies[skill->body].input_modes,
        ngx_http_a2a_service_output);
}
