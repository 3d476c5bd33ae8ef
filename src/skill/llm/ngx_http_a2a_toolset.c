
/* The tools that a skill lists, and how they are offered to its model. */

#include "base/ngx_http_a2a_json.h"
#include "skill/llm/ngx_http_a2a_llm.h"
#include "skill/ngx_http_a2a_parameters.h"


/* of a description that comes from a remote agent's card */
#define NGX_HTTP_A2A_DESCRIPTION_MAX 4096


typedef struct {
    ngx_http_a2a_llm_t *llm;
    ngx_http_a2a_buf_t  tools;
    ngx_http_a2a_buf_t  listed;
    ngx_array_t         names; /* ngx_keyval_t: as listed, and for the model */
} ngx_http_a2a_toolset_t;


ngx_uint_t
ngx_http_a2a_tool_matches(const ngx_str_t *rule, const ngx_str_t *name)
{
    if (rule->len > 2 && rule->data[rule->len - 1] == '*'
        && rule->data[rule->len - 2] == '/')
    {
        return name->len >= rule->len
               && ngx_memcmp(name->data, rule->data, rule->len - 1) == 0;
    }

    return ngx_http_a2a_equal(rule, name);
}


ngx_http_a2a_tool_rule_t *
ngx_http_a2a_tool_listed(ngx_http_a2a_tools_t *tools, const ngx_str_t *name)
{
    ngx_uint_t                i;
    ngx_http_a2a_tool_rule_t *rule;

    for (i = 0; tools && i < tools->listed.nelts; i++) {
        rule = (ngx_http_a2a_tool_rule_t *) tools->listed.elts + i;

        if (ngx_http_a2a_tool_matches(&rule->name, name)) {
            return rule;
        }
    }

    return NULL;
}


ngx_uint_t
ngx_http_a2a_tool_approver(ngx_http_a2a_tools_t *tools, const ngx_str_t *name)
{
    ngx_uint_t                i, by = NGX_HTTP_A2A_BY_NOBODY;
    ngx_http_a2a_tool_rule_t *rule = tools->approved.elts;

    for (i = 0; i < tools->approved.nelts; i++) {
        if (ngx_http_a2a_tool_matches(&rule[i].name, name)) {
            by = ngx_max(by, rule[i].by);
        }
    }

    return by;
}


static ngx_uint_t
ngx_http_a2a_toolset_has(ngx_http_a2a_toolset_t *set, ngx_str_t *name,
                         ngx_uint_t as_listed)
{
    ngx_uint_t    i;
    ngx_keyval_t *pair = set->names.elts;

    for (i = 0; i < set->names.nelts; i++) {
        if (ngx_http_a2a_equal(as_listed ? &pair[i].key : &pair[i].value, name))
        {
            return 1;
        }
    }

    return 0;
}


/* a name that is too long, or taken, ends in a hash */

static ngx_int_t
ngx_http_a2a_toolset_name(ngx_http_a2a_toolset_t *set, ngx_str_t *listed,
                          ngx_str_t *name)
{
    size_t   i, stem;
    u_char   c, *p;
    uint32_t hash;

    name->data = p = ngx_pnalloc(set->names.pool, NGX_HTTP_A2A_TOOL_NAME_MAX);
    if (p == NULL) {
        return NGX_ERROR;
    }

    if (!isalpha(listed->data[0])) {
        p = ngx_cpymem(p, "tool_", 5);
    }

    for (i = 0; i < listed->len && p < name->data + NGX_HTTP_A2A_TOOL_NAME_MAX;
         i++) {
        c = listed->data[i];
        *p++ = ngx_http_a2a_in_tool_name(c) ? c : '_';
    }

    name->len = p - name->data;

    if (i == listed->len && !ngx_http_a2a_toolset_has(set, name, 0)) {
        return NGX_OK;
    }

    stem = ngx_min(name->len, NGX_HTTP_A2A_TOOL_NAME_MAX - 9);
    hash = ngx_crc32_short(listed->data, listed->len);

    do {
        name->len =
            ngx_sprintf(name->data + stem, "_%08xD", hash++) - name->data;
    } while (ngx_http_a2a_toolset_has(set, name, 0));

    return NGX_OK;
}


static void
ngx_http_a2a_toolset_lacks(ngx_http_a2a_toolset_t *set, ngx_str_t *listed,
                           const char *why)
{
    ngx_str_t          *name;
    ngx_http_a2a_llm_t *llm = set->llm;

    ngx_log_error(NGX_LOG_WARN, llm->run->log, 0,
                  "a2a skill \"%V\" goes without \"%V\": %s",
                  &llm->run->skill->id, listed, why);

    if (llm->missing == NULL) {
        llm->missing = ngx_array_create(llm->run->pool, 1, sizeof(ngx_str_t));
    }

    name = llm->missing ? ngx_array_push(llm->missing) : NULL;

    if (name) {
        *name = *listed;

    } else {
        set->tools.failed = NGX_HTTP_A2A_BUF_NO_MEMORY;
    }
}


/* opens the tool's function, for its description and parameters; or gives 0 */

static ngx_uint_t
ngx_http_a2a_toolset_open(ngx_http_a2a_toolset_t *set, ngx_str_t *listed)
{
    ngx_str_t     name;
    ngx_keyval_t *pair;

    if (ngx_http_a2a_toolset_has(set, listed, 1)) {
        return 0;
    }

    pair = ngx_http_a2a_toolset_name(set, listed, &name) == NGX_OK
               ? ngx_array_push(&set->names)
               : NULL;

    if (pair == NULL) {
        set->tools.failed = NGX_HTTP_A2A_BUF_NO_MEMORY;
        return 0;
    }

    pair->key = *listed;
    pair->value = name;

    ngx_http_a2a_json_string(&set->listed, NULL, listed);

    ngx_http_a2a_json_object(&set->tools, NULL);
    ngx_http_a2a_json_cstring(&set->tools, "type", "function");
    ngx_http_a2a_json_object(&set->tools, "function");
    ngx_http_a2a_json_string(&set->tools, "name", &name);

    return 1;
}


static void
ngx_http_a2a_description_add(ngx_http_a2a_buf_t *b, size_t start,
                             const char *before, ngx_str_t text)
{
    if (text.len && b->str.len - start < NGX_HTTP_A2A_DESCRIPTION_MAX) {
        text.len = ngx_http_a2a_utf8_whole(
            text.data, ngx_min(text.len, NGX_HTTP_A2A_DESCRIPTION_MAX));

        ngx_http_a2a_buf_printf(b, "%s", before);
        ngx_http_a2a_json_escape(b, &text);
    }
}


/* a remote agent that the configuration does not describe speaks for itself */

static void
ngx_http_a2a_toolset_describe(ngx_http_a2a_buf_t   *b,
                              ngx_http_a2a_skill_t *skill)
{
    size_t                        start;
    ngx_uint_t                    i;
    ngx_http_a2a_profile_t       *profile = ngx_http_a2a_skill_profile(skill);
    ngx_http_a2a_profile_skill_t *own;

    if (profile == NULL || skill->description.data != skill->name.data) {
        ngx_http_a2a_json_string(b, "description", &skill->description);
        return;
    }

    ngx_http_a2a_json_put(b, "description", "\"", 1);

    start = b->str.len;
    own = profile->skills.elts;

    ngx_http_a2a_description_add(b, start, "",
                                 profile->description.len ? profile->description
                                                          : skill->name);

    for (i = 0; i < profile->skills.nelts; i++) {
        ngx_http_a2a_description_add(b, start, "\\n- ",
                                     own[i].name.len ? own[i].name : own[i].id);
        ngx_http_a2a_description_add(b, start, ": ", own[i].description);
    }

    ngx_http_a2a_buf_literal(b, "\"");
}


static void
ngx_http_a2a_toolset_server(ngx_http_a2a_toolset_t   *set,
                            ngx_http_a2a_tool_rule_t *rule)
{
    ngx_str_t                listed, server, wanted;
    ngx_uint_t               i, found;
    ngx_array_t             *list;
    ngx_http_a2a_mcp_tool_t *tool;

    list = ngx_http_a2a_mcp_tools(rule->server);

    if (list == NULL) {
        ngx_http_a2a_toolset_lacks(set, &rule->name,
                                   "the MCP server has not listed its tools");
        return;
    }

    (void) ngx_http_a2a_cut(&rule->name, '/', &server, &wanted);

    for (found = 0, i = 0, tool = list->elts; i < list->nelts; i++, tool++) {

        if (!ngx_http_a2a_is(&wanted, "*")
            && !ngx_http_a2a_equal(&wanted, &tool->name)) {
            continue;
        }

        found = 1;

        if (set->names.nelts == NGX_HTTP_A2A_MAX_TOOLS) {
            ngx_http_a2a_toolset_lacks(
                set, &rule->name,
                "a model takes only 128 tools, so name those that it needs");
            return;
        }

        if (ngx_http_a2a_format(set->names.pool, &listed, "%V/%V", &server,
                                &tool->name)
            != NGX_OK)
        {
            set->tools.failed = NGX_HTTP_A2A_BUF_NO_MEMORY;

        } else if (ngx_http_a2a_toolset_open(set, &listed)) {
            ngx_http_a2a_json_optional(&set->tools, "description",
                                       &tool->description);
            ngx_http_a2a_json_raw(&set->tools, "parameters", &tool->schema);
            ngx_http_a2a_buf_literal(&set->tools, "}}");
        }
    }

    if (!found) {
        ngx_http_a2a_toolset_lacks(set, &rule->name,
                                   "the MCP server has no such tool");
    }
}


/*
 * A misspelled tool on an "approve" line would run unasked under a star.  So
 * a server's tools are offered only if it has each one that such a line names.
 */

static ngx_uint_t
ngx_http_a2a_toolset_guards(ngx_http_a2a_tools_t     *tools,
                            ngx_http_a2a_tool_rule_t *rule, ngx_str_t **unknown)
{
    ngx_str_t                 server, name;
    ngx_uint_t                i, k;
    ngx_array_t              *list = ngx_http_a2a_mcp_tools(rule->server);
    ngx_http_a2a_tool_rule_t *approved = tools->approved.elts;

    for (i = 0; list && i < tools->approved.nelts; i++) {
        (void) ngx_http_a2a_cut(&approved[i].name, '/', &server, &name);

        if (ngx_http_a2a_equal(&rule->name, &approved[i].name)
            || !ngx_http_a2a_tool_matches(&rule->name, &approved[i].name))
        {
            continue;
        }

        for (k = 0;
             k < list->nelts
             && !ngx_http_a2a_equal(
                 &((ngx_http_a2a_mcp_tool_t *) list->elts)[k].name, &name);
             k++)
        {
            /* void */
        }

        if (k == list->nelts) {
            *unknown = &approved[i].name;
            return 0;
        }
    }

    return 1;
}


/* skills go first, so that no server can take their names or their room */

static void
ngx_http_a2a_toolset_write(ngx_http_a2a_toolset_t *set,
                           ngx_http_a2a_tools_t   *tools)
{
    ngx_str_t                *unknown;
    ngx_uint_t                i;
    ngx_http_a2a_tool_rule_t *rule = tools->listed.elts;

    for (i = 0; i < tools->listed.nelts; i++) {
        if (rule[i].skill && ngx_http_a2a_toolset_open(set, &rule[i].name)) {
            ngx_http_a2a_toolset_describe(&set->tools, rule[i].skill);
            ngx_http_a2a_skill_parameters(&set->tools, "parameters",
                                          rule[i].skill);
            ngx_http_a2a_buf_literal(&set->tools, "}}");
        }
    }

    for (i = 0; i < tools->listed.nelts; i++) {

        if (rule[i].server == NULL) {
            continue;
        }

        if (ngx_http_a2a_toolset_guards(tools, &rule[i], &unknown)) {
            ngx_http_a2a_toolset_server(set, &rule[i]);
            continue;
        }

        ngx_log_error(
            NGX_LOG_ERR, set->llm->run->log, 0,
            "a2a: \"approve\" names \"%V\", which the MCP server does not have",
            unknown);

        ngx_http_a2a_toolset_lacks(
            set, &rule[i].name,
            "a tool that needs approval may have another name");
    }
}


static void
ngx_http_a2a_toolset_ready(void *data)
{
    size_t                 end;
    ngx_http_a2a_llm_t    *llm = data;
    ngx_http_a2a_run_t    *run = llm->run;
    ngx_http_a2a_toolset_t set;

    if (--llm->awaited || run->ended) {
        return;
    }

    set.llm = llm;

    ngx_http_a2a_buf_init(&set.tools, run->pool, 1024,
                          run->agent->task_max_size);
    ngx_http_a2a_buf_init(&set.listed, run->pool, 64,
                          run->agent->task_max_size);

    if (ngx_array_init(&set.names, run->pool, 4, sizeof(ngx_keyval_t))
        != NGX_OK) {
        ngx_http_a2a_run_abort(run, "out of memory");
        return;
    }

    ngx_http_a2a_json_array(&set.tools, "tools");
    ngx_http_a2a_toolset_write(&set, run->skill->tools);
    ngx_http_a2a_json_array_end(&set.tools);

    end = set.tools.str.len;

    ngx_http_a2a_json_array(&set.tools, "listed");
    ngx_http_a2a_buf_str(&set.tools, &set.listed.str);
    ngx_http_a2a_json_array_end(&set.tools);

    if (set.tools.failed || set.listed.failed) {
        ngx_http_a2a_run_abort(
            run, set.tools.failed == NGX_HTTP_A2A_BUF_TOO_LARGE
                     ? "the list of tools is larger than a2a_task_max_size"
                     : "out of memory");
        return;
    }

    if (set.names.nelts) {
        llm->toolset = set.tools.str;
        llm->tools.data = set.tools.str.data + sizeof("\"tools\":") - 1;
        llm->tools.len = end - (sizeof("\"tools\":") - 1);
    }

    ngx_http_a2a_llm_ask(llm);
}


void
ngx_http_a2a_toolset_gather(ngx_http_a2a_llm_t *llm)
{
    ngx_int_t                 rc;
    ngx_uint_t                i;
    ngx_http_a2a_run_t       *run = llm->run;
    ngx_http_a2a_tool_rule_t *rule = run->skill->tools->listed.elts;

    llm->awaited = 1;

    for (i = 0; i < run->skill->tools->listed.nelts; i++, rule++) {

        if (rule->server) {
            rc = ngx_http_a2a_mcp_await_tools(rule->server, run,
                                              ngx_http_a2a_toolset_ready, llm);

        } else if (rule->skill->executor->await) {
            rc = rule->skill->executor->await(rule->skill, 0, run->pool,
                                              ngx_http_a2a_toolset_ready, llm);

        } else {
            continue;
        }

        llm->awaited += (rc == NGX_AGAIN);
    }

    ngx_http_a2a_toolset_ready(llm);
}
