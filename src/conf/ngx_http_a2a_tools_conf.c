
/* The lines "tools", "approve" and "max_steps" of an a2a_skill block. */

#include "conf/ngx_http_a2a_conf.h"
#include "route/ngx_http_a2a_route.h"
#include "skill/llm/ngx_http_a2a_tools.h"


/* a depth while the skills below are being checked */
#define NGX_HTTP_A2A_IN_PROGRESS ((ngx_uint_t) -1)


static ngx_http_a2a_tools_t *
ngx_http_a2a_tools_of(ngx_conf_t *cf, ngx_http_a2a_skill_conf_t *scf)
{
    ngx_http_a2a_tools_t *tools = scf->skill.tools;

    if (tools) {
        return tools;
    }

    tools = ngx_pcalloc(cf->pool, sizeof(ngx_http_a2a_tools_t));

    if (tools == NULL
        || ngx_array_init(&tools->listed, cf->pool, 4,
                          sizeof(ngx_http_a2a_tool_rule_t))
               != NGX_OK
        || ngx_array_init(&tools->approved, cf->pool, 1,
                          sizeof(ngx_http_a2a_tool_rule_t))
               != NGX_OK)
    {
        return NULL;
    }

    scf->skill.tools = tools;
    scf->tools_place = ngx_http_a2a_here(cf);

    return tools;
}


static ngx_int_t
ngx_http_a2a_tool_rules(ngx_conf_t *cf, ngx_array_t *rules, ngx_array_t *words,
                        ngx_uint_t by)
{
    ngx_str_t                *name, server, tool;
    ngx_uint_t                i;
    ngx_http_a2a_tool_rule_t *rule;

    if (words == NULL || words->nelts == 0) {
        return ngx_http_a2a_conf_error(cf, "\"%V\" names no tool",
                                       (ngx_str_t *) cf->args->elts);
    }

    for (i = 0, name = words->elts; i < words->nelts; i++, name++) {

        if ((ngx_http_a2a_cut(name, '/', &server, &tool)
             && (server.len == 0 || tool.len == 0))
            || (ngx_strlchr(name->data, name->data + name->len, '*')
                && !ngx_http_a2a_is(&tool, "*")))
        {
            return ngx_http_a2a_conf_error(
                cf,
                "\"%V\" is not a tool; write a skill's id, SERVER/TOOL, or "
                "SERVER/* for all of an MCP server's",
                name);
        }

        rule = ngx_array_push(rules);
        if (rule == NULL) {
            return NGX_ERROR;
        }

        ngx_memzero(rule, sizeof(ngx_http_a2a_tool_rule_t));

        rule->name = *name;
        rule->by = by;
    }

    return NGX_OK;
}


char *
ngx_http_a2a_tools_line(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_array_t               *words = NULL;
    ngx_uint_t                 i;
    ngx_http_a2a_tools_t      *tools;
    ngx_http_a2a_skill_conf_t *scf = conf;

    tools = ngx_http_a2a_tools_of(cf, scf);
    if (tools == NULL) {
        return NGX_CONF_ERROR;
    }

    scf->tools_place = ngx_http_a2a_here(cf);

    for (i = 1; i < cf->args->nelts; i++) {
        if (ngx_http_a2a_conf_list(cf, (ngx_str_t *) cf->args->elts + i, &words)
            != NGX_OK)
        {
            return NGX_CONF_ERROR;
        }
    }

    return ngx_http_a2a_conf_result(ngx_http_a2a_tool_rules(
        cf, &tools->listed, words, NGX_HTTP_A2A_BY_NOBODY));
}


char *
ngx_http_a2a_approve_line(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_str_t            *arg = cf->args->elts, value;
    ngx_array_t          *words = NULL;
    ngx_uint_t            i, by = NGX_HTTP_A2A_BY_NOBODY;
    ngx_http_a2a_tools_t *tools;

    tools = ngx_http_a2a_tools_of(cf, conf);
    if (tools == NULL) {
        return NGX_CONF_ERROR;
    }

    for (i = 1; i < cf->args->nelts; i++) {

        if (!ngx_http_a2a_conf_option(&arg[i], "by", &value)) {
            if (ngx_http_a2a_conf_list(cf, &arg[i], &words) != NGX_OK) {
                return NGX_CONF_ERROR;
            }

        } else if (by) {
            return ngx_http_a2a_reject(
                cf, "\"by=\" is duplicate; give each approver an \"approve\" "
                    "line of its own");

        } else if (ngx_http_a2a_is_word(&value, "caller")
                   || ngx_http_a2a_is_word(&value, "manage"))
        {
            by = ngx_http_a2a_is_word(&value, "caller")
                     ? NGX_HTTP_A2A_BY_CALLER
                     : NGX_HTTP_A2A_BY_MANAGE;

        } else {
            return ngx_http_a2a_reject(
                cf, "invalid \"%V\"; write by=caller or by=manage", &arg[i]);
        }
    }

    return ngx_http_a2a_conf_result(ngx_http_a2a_tool_rules(
        cf, &tools->approved, words, by ? by : NGX_HTTP_A2A_BY_CALLER));
}


char *
ngx_http_a2a_max_steps_line(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_tools_t *tools;

    tools = ngx_http_a2a_tools_of(cf, conf);
    if (tools == NULL) {
        return NGX_CONF_ERROR;
    }

    if (tools->max_steps) {
        return ngx_http_a2a_reject(cf, "\"max_steps\" is duplicate");
    }

    if (ngx_http_a2a_conf_count(cf, (ngx_str_t *) cf->args->elts + 1,
                                &tools->max_steps)
        != NGX_OK)
    {
        return NGX_CONF_ERROR;
    }

    if (tools->max_steps > NGX_HTTP_A2A_MAX_STEPS) {
        return ngx_http_a2a_reject(cf, "\"max_steps\" may be at most %d",
                                   NGX_HTTP_A2A_MAX_STEPS);
    }

    return NGX_CONF_OK;
}


ngx_int_t
ngx_http_a2a_finish_tools(ngx_conf_t *cf, ngx_http_a2a_skill_conf_t *scf)
{
    ngx_uint_t                i, k;
    ngx_http_a2a_tools_t     *tools = scf->skill.tools;
    ngx_http_a2a_tool_rule_t *approved, *listed;

    if (tools == NULL) {
        return NGX_OK;
    }

    ngx_http_a2a_conf_move_to(cf, &scf->tools_place);

    if (tools->listed.nelts == 0) {
        return ngx_http_a2a_conf_error(
            cf,
            "the skill \"%V\" has no \"tools\", which \"approve\" and "
            "\"max_steps\" belong to",
            &scf->skill.id);
    }

    if (tools->listed.nelts > NGX_HTTP_A2A_MAX_TOOLS) {
        return ngx_http_a2a_conf_error(
            cf, "the skill \"%V\" has more than %d tools", &scf->skill.id,
            NGX_HTTP_A2A_MAX_TOOLS);
    }

    approved = tools->approved.elts;
    listed = tools->listed.elts;

    for (i = 0; i < tools->approved.nelts; i++) {

        for (k = 0; k < tools->listed.nelts; k++) {
            if (ngx_http_a2a_tool_matches(&listed[k].name, &approved[i].name)
                || ngx_http_a2a_tool_matches(&approved[i].name,
                                             &listed[k].name))
            {
                break;
            }
        }

        if (k == tools->listed.nelts) {
            return ngx_http_a2a_conf_error(
                cf,
                "\"approve\" names \"%V\", which is not among the \"tools\" of "
                "the skill \"%V\"",
                &approved[i].name, &scf->skill.id);
        }
    }

    if (tools->max_steps == 0) {
        tools->max_steps = NGX_HTTP_A2A_DEFAULT_STEPS;
    }

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_bind_rule(ngx_conf_t *cf, ngx_http_a2a_agent_t *agent,
                       ngx_http_a2a_tool_rule_t *rule)
{
    ngx_str_t                      server, tool;
    const ngx_http_a2a_executor_t *executor;

    if (ngx_http_a2a_cut(&rule->name, '/', &server, &tool)) {
        rule->server = ngx_http_a2a_mcp_server(agent, &server);

        return rule->server ? NGX_OK
                            : ngx_http_a2a_conf_error(
                                cf,
                                "unknown MCP server \"%V\"; define it with "
                                "\"a2a_mcp_server\"",
                                &server);
    }

    executor =
        ngx_http_a2a_executor_reserving(ngx_http_a2a_executors, &rule->name);

    if (executor) {
        return ngx_http_a2a_conf_error(
            cf,
            "\"%V\" cannot be a tool, as %V's tasks run outside nginx's own",
            &rule->name, &executor->name);
    }

    rule->skill = ngx_http_a2a_skill_among(&agent->skills, &rule->name);

    if (rule->skill) {
        return NGX_OK;
    }

    if (ngx_http_a2a_mcp_server(agent, &rule->name)) {
        return ngx_http_a2a_conf_error(
            cf, "\"%V\" is an MCP server; write \"%V/*\" for all of its tools",
            &rule->name, &rule->name);
    }

    return ngx_http_a2a_conf_error(
        cf, "the agent at %V:%ui has no skill \"%V\" to use as a tool",
        &agent->file, agent->line, &rule->name);
}


/* several agents may share a block, and each has its own skills */

static ngx_int_t
ngx_http_a2a_bind_tools(ngx_conf_t *cf, ngx_http_a2a_agent_t *agent,
                        ngx_http_a2a_skill_t *skill)
{
    size_t                    size;
    ngx_uint_t                i;
    ngx_http_a2a_tools_t     *tools;
    ngx_http_a2a_tool_rule_t *rules;

    size = skill->tools->listed.nelts * sizeof(ngx_http_a2a_tool_rule_t);

    tools = ngx_palloc(cf->pool, sizeof(ngx_http_a2a_tools_t));
    rules = ngx_palloc(cf->pool, size);

    if (tools == NULL || rules == NULL) {
        return NGX_ERROR;
    }

    *tools = *skill->tools;
    tools->listed.elts = memcpy(rules, tools->listed.elts, size);

    skill->tools = tools;

    for (i = 0; i < tools->listed.nelts; i++) {
        if (ngx_http_a2a_bind_rule(cf, agent, &rules[i]) != NGX_OK) {
            return NGX_ERROR;
        }
    }

    return NGX_OK;
}


/* a caller may choose the model of a skill that names none */

static ngx_uint_t
ngx_http_a2a_asks_gateway(ngx_http_a2a_agent_t *agent,
                          ngx_http_a2a_skill_t *skill)
{
    ngx_http_a2a_plan_t plan;

    return skill->target == NULL
           && (skill->model.len == 0
               || ngx_http_a2a_resolve(agent, &skill->model, &plan) != NGX_OK
               || (plan.model && plan.model->provider->gateway));
}


/* also sums up what the tools at all levels need of the caller */

static ngx_int_t
ngx_http_a2a_check_depth(ngx_conf_t *cf, ngx_http_a2a_agent_t *agent,
                         ngx_http_a2a_skill_t *skill)
{
    ngx_uint_t                i, depth = 1;
    ngx_http_a2a_skill_t     *tool;
    ngx_http_a2a_target_t    *target;
    ngx_http_a2a_tool_rule_t *rule = skill->tools->listed.elts;

    if (skill->tools->depth) {
        return NGX_OK;
    }

    skill->tools->depth = NGX_HTTP_A2A_IN_PROGRESS;
    skill->tools->use_gateway = ngx_http_a2a_asks_gateway(agent, skill);

    for (i = 0; i < skill->tools->listed.nelts; i++, rule++) {
        tool = rule->skill;
        target = tool ? tool->target : rule->server->target;

        if (tool && tool->tools) {

            if (tool->tools->depth == NGX_HTTP_A2A_IN_PROGRESS) {
                return ngx_http_a2a_conf_error(
                    cf,
                    "the tools form a cycle: \"%V\" leads back to itself, as a "
                    "tool of \"%V\"",
                    &tool->id, &skill->id);
            }

            if (ngx_http_a2a_check_depth(cf, agent, tool) != NGX_OK) {
                return NGX_ERROR;
            }

            depth = ngx_max(depth, tool->tools->depth + 1);
            skill->local_tools |= tool->local_tools;
            skill->tools->use_gateway |= tool->tools->use_gateway;
        }

        skill->local_tools |= (target && target->local);
        skill->tools->use_gateway |=
            (tool && ngx_http_a2a_asks_gateway(agent, tool));
    }

    if (depth > NGX_HTTP_A2A_MAX_DEPTH) {
        return ngx_http_a2a_conf_error(
            cf, "the skill \"%V\" has tools more than %d levels deep",
            &skill->id, NGX_HTTP_A2A_MAX_DEPTH);
    }

    skill->tools->depth = depth;

    return NGX_OK;
}


static ngx_uint_t
ngx_http_a2a_is_tool(ngx_http_a2a_agent_t *agent, ngx_http_a2a_skill_t *tool)
{
    ngx_uint_t            i;
    ngx_http_a2a_skill_t *skill = agent->skills.elts;

    for (i = 0; i < agent->skills.nelts; i++) {
        if (ngx_http_a2a_tool_listed(skill[i].tools, &tool->id)) {
            return 1;
        }
    }

    return 0;
}


ngx_int_t
ngx_http_a2a_init_tools(ngx_conf_t *cf, ngx_http_a2a_loc_conf_t *alcf)
{
    ngx_int_t                  rc = NGX_OK;
    ngx_uint_t                 i, bound;
    ngx_http_a2a_place_t       place = ngx_http_a2a_here(cf);
    ngx_http_a2a_skill_t      *skill;
    ngx_http_a2a_skill_conf_t *own;

    if (alcf->skills == NULL || !alcf->agent->enabled) {
        return NGX_OK;
    }

    own = alcf->skills->elts;

    for (bound = 0; bound < 2; bound++) {

        for (i = 0; i < alcf->skills->nelts && rc == NGX_OK; i++) {
            skill = ngx_http_a2a_skill_among(&alcf->agent->skills,
                                             &own[i].skill.id);

            if (bound && skill->internal
                && !ngx_http_a2a_is_tool(alcf->agent, skill)) {
                ngx_http_a2a_conf_move_to(cf, &own[i].place);

                ngx_conf_log_error(NGX_LOG_WARN, cf, 0,
                                   "nothing can call the internal skill "
                                   "\"%V\", as no \"tools\" line names it",
                                   &skill->id);
            }

            if (skill->tools) {
                ngx_http_a2a_conf_move_to(cf, &own[i].tools_place);

                rc = bound ? ngx_http_a2a_check_depth(cf, alcf->agent, skill)
                           : ngx_http_a2a_bind_tools(cf, alcf->agent, skill);
            }
        }
    }

    ngx_http_a2a_conf_move_to(cf, &place);

    return rc;
}


ngx_uint_t
ngx_http_a2a_tools_spend(ngx_http_a2a_tools_t *tools)
{
    ngx_uint_t                i;
    ngx_http_a2a_tool_rule_t *rule;

    for (i = 0; tools && i < tools->listed.nelts; i++) {
        rule = (ngx_http_a2a_tool_rule_t *) tools->listed.elts + i;

        if (rule->server && rule->server->key.len) {
            return 1;
        }
    }

    return 0;
}
