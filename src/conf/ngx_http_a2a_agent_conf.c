
/* Remote agents: a2a_pass, and the "agent" line of an a2a_skill block. */


#include "conf/ngx_http_a2a_conf.h"
#include "skill/agent/ngx_http_a2a_remote.h"


/* the target and the parameters of either directive */

static char *
ngx_http_a2a_agent_arguments(ngx_conf_t *cf, ngx_http_a2a_skill_conf_t *scf)
{
    ngx_int_t  rc;
    ngx_str_t *value, secret;
    ngx_uint_t i;

    value = cf->args->elts;

    scf->agent = ngx_http_a2a_target(cf, &value[1]);
    if (scf->agent == NULL) {
        return NGX_CONF_ERROR;
    }

    for (i = 2; i < cf->args->nelts; i++) {

        if (!ngx_http_a2a_conf_option(&value[i], "key", &secret)) {
            rc = ngx_http_a2a_target_option(cf, scf->agent, &value[i]);

        } else if (scf->skill.key.data) {
            return ngx_http_a2a_reject(cf, "\"key\" is duplicate");

        } else {
            rc = ngx_http_a2a_conf_secret(cf, &secret, &scf->skill.key);
        }

        /* the parameter is not shown, as it may be a key */

        if (rc == NGX_DECLINED) {
            return ngx_http_a2a_reject(cf,
                                       "invalid parameter %ui of \"%V\"; "
                                       "expected key=, timeout= or ca=",
                                       i, &value[0]);
        }

        if (rc != NGX_OK) {
            return NGX_CONF_ERROR;
        }
    }

    return NGX_CONF_OK;
}


static ngx_int_t
ngx_http_a2a_agent_skill(ngx_conf_t *cf, ngx_http_a2a_skill_conf_t *scf,
                         ngx_uint_t fronted)
{
    ngx_http_a2a_skill_t *skill = &scf->skill;

    /* the remote judges parts: many take more than their cards list */
    static ngx_str_t any = ngx_string("*/*");

    skill->target = scf->agent;
    skill->executor = &ngx_http_a2a_agent_executor;

    if (ngx_http_a2a_skill_target_finish(cf, scf) != NGX_OK) {
        return NGX_ERROR;
    }

    /* before the defaults, as it notes what the block has left to the card */

    skill->data = ngx_http_a2a_remote_create(cf, skill, fronted);
    if (skill->data == NULL) {
        return NGX_ERROR;
    }

    return ngx_http_a2a_skill_defaults(cf, skill, skill->id, any, any);
}


char *
ngx_http_a2a_pass_directive(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_loc_conf_t *alcf = conf;

    ngx_str_t                 *value;
    ngx_http_a2a_skill_conf_t *scf;

    if (alcf->pass != NGX_CONF_UNSET_PTR) {
        return "is duplicate; give further agents an \"a2a_skill\" block each, "
               "with an \"agent\" line";
    }

    value = cf->args->elts;

    if (cf->args->nelts == 2 && ngx_http_a2a_is(&value[1], "off")) {
        alcf->pass = NULL;
        return NGX_CONF_OK;
    }

    scf = ngx_pcalloc(cf->pool, sizeof(ngx_http_a2a_skill_conf_t));
    if (scf == NULL) {
        return NGX_CONF_ERROR;
    }

    alcf->pass = scf;

    scf->place = ngx_http_a2a_here(cf);

    ngx_str_set(&scf->skill.id, "remote");

    if (ngx_http_a2a_agent_arguments(cf, scf) != NGX_CONF_OK) {
        return NGX_CONF_ERROR;
    }

    return ngx_http_a2a_conf_result(ngx_http_a2a_agent_skill(cf, scf, 1));
}


char *
ngx_http_a2a_agent_line(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_skill_conf_t *scf = conf;

    if (scf->agent) {
        return ngx_http_a2a_reject(cf, "\"agent\" is duplicate");
    }

    return ngx_http_a2a_agent_arguments(cf, scf);
}


/* the first line of the block that an agent has no use for, or NULL */

static const char *
ngx_http_a2a_stray_line(ngx_http_a2a_skill_conf_t *scf)
{
    ngx_uint_t i;

    const struct {
        const char *name;
        ngx_uint_t  given;
    } lines[] = {
        { "pass", scf->skill.target != NULL },
        { "body", scf->body.len },
        { "method", scf->method != NULL },
        { "schema", scf->schema != NULL },
        { "poll", scf->poll != NULL },
        { "idempotent", scf->skill.idempotent },
        { "prompt", scf->skill.prompt.len },
        { "model", scf->skill.model.len },
    };

    for (i = 0; i < sizeof(lines) / sizeof(lines[0]); i++) {
        if (lines[i].given) {
            return lines[i].name;
        }
    }

    return NULL;
}


ngx_int_t
ngx_http_a2a_finish_agent(ngx_conf_t *cf, ngx_http_a2a_skill_conf_t *scf)
{
    const char *stray;

    stray = ngx_http_a2a_stray_line(scf);

    if (stray) {
        return ngx_http_a2a_conf_error(
            cf,
            "the skill \"%V\" has \"agent\", and \"%s\" belongs to a service "
            "or an LLM; remove one of the two",
            &scf->skill.id, stray);
    }

    return ngx_http_a2a_agent_skill(cf, scf, 0);
}
