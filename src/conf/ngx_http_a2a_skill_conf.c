
/* The a2a_skill block. */


#include "conf/ngx_http_a2a_conf.h"


#define ngx_http_a2a_skill_field(name, args, set, field)                       \
    {                                                                          \
        ngx_string(name), args, set, 0,                                        \
            offsetof(ngx_http_a2a_skill_conf_t, field), NULL                   \
    }


static char *ngx_http_a2a_skill_example(ngx_conf_t *cf, ngx_command_t *cmd,
                                        void *conf);
static char *ngx_http_a2a_skill_modes(ngx_conf_t *cf, ngx_command_t *cmd,
                                      void *conf);
static char *ngx_http_a2a_skill_line(ngx_conf_t *cf, ngx_command_t *cmd,
                                     void *conf);
static char *ngx_http_a2a_skill_flag(ngx_conf_t *cf, ngx_command_t *cmd,
                                     void *conf);
static char *ngx_http_a2a_skill_key(ngx_conf_t *cf, ngx_command_t *cmd,
                                    void *conf);
static char *ngx_http_a2a_skill_prompt(ngx_conf_t *cf, ngx_command_t *cmd,
                                       void *conf);


static ngx_command_t ngx_http_a2a_skill_commands[] = {
    ngx_http_a2a_skill_field("name", NGX_CONF_TAKE1,
                             ngx_http_a2a_text_directive, skill.name),
    ngx_http_a2a_skill_field("description", NGX_CONF_TAKE1,
                             ngx_http_a2a_text_directive, skill.description),
    ngx_http_a2a_skill_field("tags", NGX_CONF_1MORE,
                             ngx_http_a2a_list_directive, skill.tags),
    ngx_http_a2a_skill_field("example", NGX_CONF_1MORE,
                             ngx_http_a2a_skill_example, skill.examples),
    ngx_http_a2a_skill_field("input_modes", NGX_CONF_1MORE,
                             ngx_http_a2a_skill_modes, skill.input_modes),
    ngx_http_a2a_skill_field("output_modes", NGX_CONF_1MORE,
                             ngx_http_a2a_skill_modes, skill.output_modes),
    ngx_http_a2a_skill_field("pass", NGX_CONF_1MORE, ngx_http_a2a_pass_line,
                             skill.target),
    ngx_http_a2a_skill_field("agent", NGX_CONF_1MORE, ngx_http_a2a_agent_line,
                             agent),
    ngx_http_a2a_skill_field("timeout", NGX_CONF_TAKE1,
                             ngx_http_a2a_text_directive, timeout),
    ngx_http_a2a_skill_field("ca", NGX_CONF_TAKE1, ngx_http_a2a_text_directive,
                             ca),
    ngx_http_a2a_skill_field("key", NGX_CONF_TAKE1, ngx_http_a2a_skill_key,
                             skill.key),
    ngx_http_a2a_skill_field("body", NGX_CONF_TAKE1,
                             ngx_http_a2a_text_directive, body),
    ngx_http_a2a_skill_field("method", NGX_CONF_TAKE1, ngx_http_a2a_skill_line,
                             method),
    ngx_http_a2a_skill_field("schema", NGX_CONF_TAKE1, ngx_http_a2a_skill_line,
                             schema),
    ngx_http_a2a_skill_field("poll", NGX_CONF_ANY, ngx_http_a2a_skill_line,
                             poll),
    ngx_http_a2a_skill_field("idempotent", NGX_CONF_NOARGS,
                             ngx_http_a2a_skill_flag, skill.idempotent),
    ngx_http_a2a_skill_field("prompt", NGX_CONF_TAKE1,
                             ngx_http_a2a_skill_prompt, skill.prompt),
    ngx_http_a2a_skill_field("model", NGX_CONF_TAKE1,
                             ngx_http_a2a_text_directive, skill.model),
    ngx_http_a2a_skill_field("output_schema", NGX_CONF_TAKE1,
                             ngx_http_a2a_skill_line, output_schema),
    ngx_http_a2a_skill_field("tools", NGX_CONF_1MORE, ngx_http_a2a_tools_line,
                             skill.tools),
    ngx_http_a2a_skill_field("approve", NGX_CONF_1MORE,
                             ngx_http_a2a_approve_line, skill.tools),
    ngx_http_a2a_skill_field("max_steps", NGX_CONF_TAKE1,
                             ngx_http_a2a_max_steps_line, skill.tools),
    ngx_http_a2a_skill_field("internal", NGX_CONF_NOARGS,
                             ngx_http_a2a_skill_flag, skill.internal),
    ngx_null_command
};


const ngx_str_t ngx_http_a2a_text_mode = ngx_string("text/plain");

static const ngx_str_t ngx_http_a2a_json_mode = ngx_string("application/json");

static const ngx_str_t ngx_http_a2a_llm_input =
    ngx_string("text/*,image/*,application/json");


ngx_int_t
ngx_http_a2a_add_example(ngx_conf_t *cf, ngx_http_a2a_skill_t *skill,
                         const ngx_str_t *text)
{
    ngx_str_t *example;

    if (text->len == 0) {
        return NGX_OK;
    }

    if (skill->examples == NULL) {
        skill->examples = ngx_array_create(cf->pool, 1, sizeof(ngx_str_t));
        if (skill->examples == NULL) {
            return NGX_ERROR;
        }
    }

    example = ngx_array_push(skill->examples);
    if (example == NULL) {
        return NGX_ERROR;
    }

    *example = *text;

    return NGX_OK;
}


static char *
ngx_http_a2a_skill_example(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_skill_conf_t *scf = conf;

    ngx_str_t *value;
    ngx_uint_t i;

    value = cf->args->elts;

    for (i = 1; i < cf->args->nelts; i++) {
        if (ngx_http_a2a_add_example(cf, &scf->skill, &value[i]) != NGX_OK) {
            return NGX_CONF_ERROR;
        }
    }

    return NGX_CONF_OK;
}


static char *
ngx_http_a2a_skill_modes(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_str_t   *modes;
    ngx_uint_t   i;
    ngx_array_t *list;

    if (ngx_http_a2a_list_directive(cf, cmd, conf) != NGX_CONF_OK) {
        return NGX_CONF_ERROR;
    }

    list = *(ngx_array_t **) ngx_http_a2a_field(conf, cmd);
    modes = list->elts;

    for (i = 0; i < list->nelts; i++) {
        if (modes[i].len < 3
            || !ngx_strlchr(modes[i].data + 1, modes[i].data + modes[i].len - 1,
                            '/'))
        {
            return ngx_http_a2a_reject(
                cf,
                "\"%V\" is not a media type; write it as in text/plain, "
                "image/* or */*",
                &modes[i]);
        }
    }

    return NGX_CONF_OK;
}


/* keeps a line's arguments, whose meaning depends on the rest of the block */

static char *
ngx_http_a2a_skill_line(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_str_t             *value;
    ngx_http_a2a_words_t **field, *line;

    field = ngx_http_a2a_field(conf, cmd);
    value = cf->args->elts;

    if (*field) {
        return ngx_http_a2a_reject(cf, "\"%V\" is duplicate", &value[0]);
    }

    line = ngx_palloc(cf->pool, sizeof(ngx_http_a2a_words_t));
    if (line == NULL) {
        return NGX_CONF_ERROR;
    }

    line->place = ngx_http_a2a_here(cf);

    line->list = ngx_array_create(cf->pool, cf->args->nelts, sizeof(ngx_str_t));
    if (line->list == NULL) {
        return NGX_CONF_ERROR;
    }

    line->list->nelts = cf->args->nelts - 1;
    ngx_memcpy(line->list->elts, &value[1],
               line->list->nelts * sizeof(ngx_str_t));

    *field = line;

    return NGX_CONF_OK;
}


static char *
ngx_http_a2a_skill_flag(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    *(ngx_flag_t *) ngx_http_a2a_field(conf, cmd) = 1;

    return NGX_CONF_OK;
}


static char *
ngx_http_a2a_skill_key(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_skill_conf_t *scf = conf;

    ngx_str_t *value;

    if (scf->skill.key.data) {
        return ngx_http_a2a_reject(cf, "\"key\" is duplicate");
    }

    value = cf->args->elts;

    if (ngx_http_a2a_conf_secret(cf, &value[1], &scf->skill.key) != NGX_OK) {
        return NGX_CONF_ERROR;
    }

    return NGX_CONF_OK;
}


static char *
ngx_http_a2a_skill_prompt(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_skill_conf_t *scf = conf;

    if (ngx_http_a2a_text_directive(cf, cmd, conf) != NGX_CONF_OK
        || ngx_http_a2a_conf_text(cf, &scf->skill.prompt) != NGX_OK)
    {
        return NGX_CONF_ERROR;
    }

    return NGX_CONF_OK;
}


ngx_int_t
ngx_http_a2a_conf_schema(ngx_conf_t *cf, ngx_http_a2a_words_t *line,
                         ngx_str_t *schema)
{
    ngx_int_t            rc;
    ngx_str_t           *arg = line->list->elts, text = *arg;
    ngx_uint_t           file;
    ngx_http_a2a_scan_t  scan;
    ngx_http_a2a_span_t *value;

    file = ngx_http_a2a_starts(arg, "file:");

    if (ngx_http_a2a_conf_text(cf, &text) != NGX_OK) {
        return NGX_ERROR;
    }

    value = ngx_http_a2a_scan(&scan, cf->pool, &text);

    if (value == NULL && file) {
        rc = ngx_http_a2a_conf_error(
            cf, "the schema in \"%V\" is not valid JSON: %V", arg, &scan.why);

    } else if (value == NULL) {
        rc = ngx_http_a2a_conf_error(
            cf,
            "the schema is not valid JSON: %V; put it in single quotes, or "
            "write \"file:\" before the name of its file",
            &scan.why);

    } else if (!ngx_http_a2a_span_is(value, OBJECT)) {
        rc = ngx_http_a2a_conf_error(cf, "the schema must be a JSON object");

    } else {
        rc = ngx_http_a2a_span_json(cf->pool, value, schema);
    }

    ngx_http_a2a_scan_free(&scan);

    return rc;
}


ngx_int_t
ngx_http_a2a_skill_target_finish(ngx_conf_t *cf, ngx_http_a2a_skill_conf_t *scf)
{
    ngx_http_a2a_target_t *target = scf->skill.target;

    if (scf->timeout.len
        && ngx_http_a2a_conf_time(cf, &scf->timeout, &target->timeout)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    if (scf->ca.len) {
        target->ca = scf->ca;
    }

    return ngx_http_a2a_target_finish(cf, target, scf->skill.key.len != 0);
}


ngx_int_t
ngx_http_a2a_skill_defaults(ngx_conf_t *cf, ngx_http_a2a_skill_t *skill,
                            ngx_str_t tags, ngx_str_t input, ngx_str_t output)
{
    if (skill->name.len == 0) {
        skill->name = skill->id;
    }

    if (skill->description.len == 0) {
        skill->description = skill->name;
    }

    if ((skill->tags == NULL
         && ngx_http_a2a_conf_list(cf, &tags, &skill->tags) != NGX_OK)
        || (skill->input_modes == NULL
            && ngx_http_a2a_conf_list(cf, &input, &skill->input_modes)
                   != NGX_OK)
        || (skill->output_modes == NULL
            && ngx_http_a2a_conf_list(cf, &output, &skill->output_modes)
                   != NGX_OK))
    {
        return NGX_ERROR;
    }

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_finish_llm(ngx_conf_t *cf, ngx_http_a2a_skill_conf_t *scf)
{
    ngx_http_a2a_skill_t *skill;

    skill = &scf->skill;

    if (skill->prompt.len == 0 && skill->model.len == 0 && skill->tools == NULL
        && scf->output_schema == NULL)
    {
        return ngx_http_a2a_conf_error(
            cf,
            "the skill \"%V\" does nothing; give it \"pass\" to call a "
            "service, or \"prompt\" to ask an LLM, or \"agent\" to call "
            "another agent",
            &skill->id);
    }

    if (skill->key.len || scf->body.len || scf->timeout.len || scf->ca.len
        || scf->method || scf->schema || scf->poll)
    {
        return ngx_http_a2a_conf_error(
            cf,
            "the skill \"%V\" has no \"pass\", which \"key\", \"body\", "
            "\"method\", \"schema\", \"poll\", \"timeout\" and \"ca\" belong "
            "to; for an LLM, set them on the "
            "gateway or the provider",
            &skill->id);
    }

    skill->executor = &ngx_http_a2a_llm_executor;

    if (ngx_http_a2a_finish_tools(cf, scf) != NGX_OK) {
        return NGX_ERROR;
    }

    if (scf->output_schema) {
        ngx_http_a2a_conf_move_to(cf, &scf->output_schema->place);

        if (ngx_http_a2a_conf_schema(cf, scf->output_schema,
                                     &skill->output_schema)
            != NGX_OK)
        {
            return NGX_ERROR;
        }
    }

    return ngx_http_a2a_skill_defaults(
        cf, skill, skill->id, ngx_http_a2a_llm_input,
        scf->output_schema ? ngx_http_a2a_json_mode : ngx_http_a2a_text_mode);
}


ngx_http_a2a_skill_t *
ngx_http_a2a_skill_named(ngx_array_t *skills, const ngx_str_t *id)
{
    ngx_uint_t            i;
    ngx_http_a2a_skill_t *skill;

    for (i = 0; i < skills->nelts; i++) {
        skill = (void *) ((char *) skills->elts + i * skills->size);

        if (ngx_http_a2a_equal(&skill->id, id)) {
            return skill;
        }
    }

    return NULL;
}


char *
ngx_http_a2a_skill_directive(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_loc_conf_t *alcf = conf;

    ngx_int_t                      rc;
    ngx_str_t                      id;
    ngx_http_a2a_place_t           end;
    ngx_http_a2a_skill_conf_t     *scf;
    const ngx_http_a2a_executor_t *executor;

    id = ((ngx_str_t *) cf->args->elts)[1];

    if (ngx_http_a2a_check_id(cf, "skill id", &id) != NGX_OK) {
        return NGX_CONF_ERROR;
    }

    executor = ngx_http_a2a_executor_reserving(ngx_http_a2a_executors, &id);

    if (executor) {
        return ngx_http_a2a_reject(
            cf, "the skill id \"%V\" is reserved for %V; choose another", &id,
            &executor->name);
    }

    if (alcf->skills == NGX_CONF_UNSET_PTR) {
        alcf->skills =
            ngx_array_create(cf->pool, 2, sizeof(ngx_http_a2a_skill_conf_t));
        if (alcf->skills == NULL) {
            return NGX_CONF_ERROR;
        }
    }

    if (ngx_http_a2a_skill_named(alcf->skills, &id)) {
        return ngx_http_a2a_reject(cf, "duplicate skill \"%V\"", &id);
    }

    scf = ngx_array_push(alcf->skills);
    if (scf == NULL) {
        return NGX_CONF_ERROR;
    }

    ngx_memzero(scf, sizeof(ngx_http_a2a_skill_conf_t));

    scf->skill.id = id;
    scf->place = ngx_http_a2a_here(cf);

    if (ngx_http_a2a_conf_block(cf, ngx_http_a2a_skill_commands, scf)
        != NGX_CONF_OK)
    {
        return NGX_CONF_ERROR;
    }

    end = ngx_http_a2a_here(cf);
    ngx_http_a2a_conf_move_to(cf, &scf->place);

    if ((scf->agent || scf->skill.target)
        && (scf->skill.tools || scf->output_schema))
    {
        return ngx_http_a2a_reject(
            cf,
            "the skill \"%V\" has \"%s\", but \"tools\", \"approve\", "
            "\"max_steps\" and \"output_schema\" belong to a skill that asks "
            "an LLM",
            &id, scf->agent ? "agent" : "pass");
    }

    rc = scf->agent          ? ngx_http_a2a_finish_agent(cf, scf)
         : scf->skill.target ? ngx_http_a2a_finish_service(cf, scf)
                             : ngx_http_a2a_finish_llm(cf, scf);

    ngx_http_a2a_conf_move_to(cf, &end);

    return rc == NGX_OK ? NGX_CONF_OK : NGX_CONF_ERROR;
}
