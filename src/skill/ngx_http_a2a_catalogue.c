
#include "base/ngx_http_a2a_json.h"
#include "card/ngx_http_a2a_card.h"
#include "skill/ngx_http_a2a_catalogue.h"
#include "skill/ngx_http_a2a_example.h"
#include "skill/ngx_http_a2a_markdown.h"


/* clang-format off */
static const ngx_http_a2a_area_t ngx_http_a2a_areas[] = {

    { ngx_string("a2a-card"), ngx_string("Agent card"),
      ngx_string("discovery"), 0,
      "GET @/.well-known/agent-card.json",
      ngx_string("Discover this agent's skills, interfaces and security."),
      "Send `A2A-Version: 1.0` for a pure 1.0 card; without it the card "
      "serves 0.3 clients as well. It needs no credential." },

    { ngx_string("a2a-json-rpc"), ngx_string("JSON-RPC"),
      ngx_string("protocol"), 0,
      "POST @",
      ngx_string("Send, stream, get, list and cancel tasks over JSON-RPC."),
      "A2A 1.0 methods: `SendMessage`, `SendStreamingMessage`, `GetTask`, "
      "`ListTasks`, `CancelTask`, `SubscribeToTask`. A2A 0.3: "
      "`message/send`, `message/stream`, `tasks/get`, `tasks/cancel`, "
      "`tasks/resubscribe`. Choose a skill by `metadata.skill`, or post to "
      "`skills/ID` below the endpoint. An "
      "`Idempotency-Key` header makes a send safe to repeat, and "
      "`Last-Event-ID` resumes a subscription." },

    { ngx_string("a2a-http-json"), ngx_string("HTTP+JSON"),
      ngx_string("protocol"), 0,
      "POST @/message:send, POST @/message:stream, GET @/tasks, "
      "GET @/tasks/ID, POST @/tasks/ID:cancel, POST @/tasks/ID:subscribe",
      ngx_string("The same operations as plain HTTP routes."),
      "Bodies are A2A 1.0 objects. For A2A 0.3, put `/v1` before `/message` "
      "and `/tasks`." },

    { ngx_string("a2a-webhooks"), ngx_string("Push notifications"),
      ngx_string("protocol"), NGX_HTTP_A2A_NEEDS_PUSH,
      "POST @/tasks/ID/pushNotificationConfigs",
      ngx_string("Have a task's events posted to a URL."),
      "Post `{\"url\": URL, \"token\": TOKEN}`. Events arrive in order and "
      "at least once, with the token in `X-A2A-Notification-Token`." },

    { ngx_string("a2a-management"), ngx_string("Management API"),
      ngx_string("operations"), NGX_HTTP_A2A_NEEDS_MANAGEMENT,
      "GET @/status, GET @/tasks, GET @/tasks/history, GET @/tasks/ID, "
      "POST @/tasks/ID/cancel",
      ngx_string("Count, list, read and cancel tasks."),
      "Lists take `state`, `skill`, `limit` and `offset`. All but the status "
      "need management rights." },

    { ngx_string("a2a-monitoring"), ngx_string("Metrics and dashboard"),
      ngx_string("operations"), NGX_HTTP_A2A_NEEDS_MANAGEMENT,
      "GET @/metrics, GET @/dashboard",
      ngx_string("Watch traffic, providers and spending."),
      "The metrics are in Prometheus's text format and need management "
      "rights. The dashboard is a page for a browser." },

    { ngx_null_string, ngx_null_string, ngx_null_string, 0, NULL,
      ngx_null_string, NULL }
};

static const ngx_http_a2a_area_t ngx_http_a2a_configuration_area =
    { ngx_string("a2a-configuration"), ngx_string("Configuration"),
      ngx_string("nginx"), 0,
      NULL,
      ngx_string("The limits that this agent runs with."),
      "These are set in nginx.conf, and change with a reload." };
/* clang-format on */


static ngx_int_t
ngx_http_a2a_catalogue_area(ngx_array_t *entries, ngx_http_a2a_agent_t *agent,
                            const ngx_http_a2a_area_t *api)
{
    ngx_uint_t            has;
    ngx_http_a2a_entry_t *entry;

    has = (agent->managed ? NGX_HTTP_A2A_NEEDS_MANAGEMENT : 0)
          | (agent->push ? NGX_HTTP_A2A_NEEDS_PUSH : 0);

    /* an id has one page, and a skill's claim to it comes first */

    if (api == NULL || api->needs & ~has
        || ngx_http_a2a_skill_chosen(agent, NULL, (ngx_str_t *) &api->id))
    {
        return NGX_OK;
    }

    entry = ngx_array_push(entries);
    if (entry == NULL) {
        return NGX_ERROR;
    }

    entry->id = api->id;
    entry->name = api->name;
    entry->description = api->description;
    entry->area = api->area;
    entry->skill = NULL;
    entry->api = api;

    ngx_str_set(&entry->category, "api");

    if (api->routes == NULL) {
        ngx_str_set(&entry->category, "config");
    }

    return NGX_OK;
}


ngx_array_t *
ngx_http_a2a_catalogue(ngx_http_a2a_agent_t *agent, ngx_http_a2a_grant_t *grant,
                       ngx_pool_t *pool)
{
    ngx_uint_t                 i;
    ngx_array_t               *entries;
    ngx_http_a2a_entry_t      *entry;
    ngx_http_a2a_skill_t      *skill;
    const ngx_http_a2a_area_t *api;
    ngx_http_a2a_skill_iter_t  it = { agent, grant, 0, 0 };

    entries = ngx_array_create(pool, 16, sizeof(ngx_http_a2a_entry_t));
    if (entries == NULL) {
        return NULL;
    }

    while ((skill = ngx_http_a2a_skill_next(&it))) {
        entry = ngx_array_push(entries);
        if (entry == NULL) {
            return NULL;
        }

        entry->id = skill->id;
        entry->name = skill->name;
        entry->description = skill->description;
        entry->skill = skill;
        entry->api = NULL;

        ngx_str_set(&entry->category, "skill");
        ngx_str_set(&entry->area, "general");

        if (skill->tags && skill->tags->nelts) {
            entry->area = *(ngx_str_t *) skill->tags->elts;
        }
    }

    for (api = ngx_http_a2a_areas; api->id.len; api++) {
        if (ngx_http_a2a_catalogue_area(entries, agent, api) != NGX_OK) {
            return NULL;
        }
    }

    for (skill = agent->skills.elts, i = 0; i < agent->skills.nelts; i++) {
        if (ngx_http_a2a_may_run(grant, &skill[i])
            && ngx_http_a2a_catalogue_area(entries, agent,
                                           skill[i].executor->area)
                   != NGX_OK)
        {
            return NULL;
        }
    }

    return ngx_http_a2a_catalogue_area(entries, agent,
                                       &ngx_http_a2a_configuration_area)
                   == NGX_OK
               ? entries
               : NULL;
}


void
ngx_http_a2a_entry_routes(ngx_http_a2a_buf_t *b, ngx_http_a2a_agent_t *agent,
                          ngx_http_a2a_entry_t *entry)
{
    ngx_str_t  *base;
    const char *p;

    p = entry->api ? entry->api->routes : "POST @";

    if (p == NULL) {
        ngx_http_a2a_buf_literal(b, "nginx -s reload");
        return;
    }

    base = (entry->api && entry->api->needs & NGX_HTTP_A2A_NEEDS_MANAGEMENT)
               ? &agent->management
               : &agent->endpoint;

    for (/* void */; *p; p++) {
        if (*p != '@') {
            ngx_http_a2a_buf_add(b, p, 1);

        } else if (base->len == 0 && p[1] != '/') {
            ngx_http_a2a_buf_literal(b, "/");

        } else {
            ngx_http_a2a_markdown(b, base);
        }
    }
}


/* the members of a part that the skill takes, from its examples if one fits */

static void
ngx_http_a2a_page_part(ngx_http_a2a_buf_t *b, ngx_http_a2a_skill_t *skill)
{
    ngx_http_a2a_scan_t  scan;
    ngx_http_a2a_span_t *value;
    ngx_str_t           *examples, *modes;
    ngx_uint_t           i, n, text, data, found;

    static ngx_str_t plain = ngx_string("text/plain");
    static ngx_str_t json = ngx_string("application/json");
    static ngx_str_t hello = ngx_string("Hello");

    modes = skill->input_modes->elts;

    for (text = 0, data = 0, i = 0; i < skill->input_modes->nelts; i++) {

        /* many a remote's card has this word for a media type */

        text |= ngx_http_a2a_is(&modes[i], "text")
                || ngx_http_a2a_media_matches(&plain, &modes[i]);
        data |= ngx_http_a2a_media_matches(&json, &modes[i]);
    }

    n = skill->examples ? skill->examples->nelts : 0;
    examples = n ? skill->examples->elts : &hello;

    if (skill->body == NGX_HTTP_A2A_BODY_DATA
        || (data && (!text || skill->schema.len)))
    {
        for (found = 0, i = 0; i < n && !found; i++) {
            value = ngx_http_a2a_scan(&scan, NULL, &examples[i]);
            found = ngx_http_a2a_span_is(value, OBJECT)
                    || ngx_http_a2a_span_is(value, ARRAY);

            if (found) {
                ngx_http_a2a_json_span(b, "data", value);
            }

            ngx_http_a2a_scan_free(&scan);
        }

        if (!found) {
            ngx_http_a2a_schema_example(b, "data", &skill->schema);
        }

    } else if (text || skill->body == NGX_HTTP_A2A_BODY_TEXT) {
        ngx_http_a2a_json_string(b, "text", examples);

    } else {
        ngx_http_a2a_json_cstring(b, "url", "https://files.example/input");
    }

    if (skill->body == NGX_HTTP_A2A_BODY_DATA ? !data : !text && !data) {
        ngx_http_a2a_json_string(b, "mediaType", modes);
    }
}


static void
ngx_http_a2a_page_extensions(ngx_http_a2a_buf_t *b, ngx_http_a2a_skill_t *skill)
{
    ngx_http_a2a_profile_t *profile;

    profile = ngx_http_a2a_skill_profile(skill);

    if (profile && profile->required) {
        ngx_http_a2a_buf_literal(
            b, "\nA send must name these in the header `A2A-Extensions`: ");
        ngx_http_a2a_markdown_list(b, profile->required);
        ngx_http_a2a_buf_literal(b, "\n");
    }
}


static void
ngx_http_a2a_page_own_url(ngx_http_a2a_buf_t *b, ngx_http_a2a_skill_t *skill,
                          ngx_str_t *url)
{
    ngx_http_a2a_buf_literal(b, "\n## As an agent\n\nA client that cannot name "
                                "a skill reaches this one at ");
    ngx_http_a2a_markdown(b, url);
    ngx_http_a2a_skill_path(b, &skill->id);
    ngx_http_a2a_buf_literal(b, ", whose card is ");
    ngx_http_a2a_markdown(b, url);
    ngx_http_a2a_skill_path(b, &skill->id);
    ngx_http_a2a_buf_literal(b, "/.well-known/agent-card.json\n");
}


static void
ngx_http_a2a_page_skill(ngx_http_a2a_buf_t *b, ngx_http_a2a_agent_t *agent,
                        ngx_http_a2a_skill_t *skill, ngx_str_t *url)
{
    ngx_http_a2a_buf_literal(b, "Takes: ");
    ngx_http_a2a_markdown_list(b, skill->input_modes);
    ngx_http_a2a_buf_literal(b, ". Gives: ");
    ngx_http_a2a_markdown_list(b, skill->output_modes);
    ngx_http_a2a_buf_literal(b, ".\n\n");

    /* compact JSON is one line, which cannot end the block */

    if (skill->schema.len) {
        ngx_http_a2a_buf_literal(
            b, "## Input\n\nThe data has this JSON Schema:\n\n```json\n");
        ngx_http_a2a_buf_str(b, &skill->schema);
        ngx_http_a2a_buf_literal(b, "\n```\n\n");
    }

    ngx_http_a2a_buf_literal(b, "## Use\n\nPost this to ");
    ngx_http_a2a_markdown(b, url);

    ngx_http_a2a_buf_literal(
        b,
        " with `Content-Type: application/json` and `A2A-Version: 1.0`:\n\n"
        "```json\n{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"SendMessage\","
        "\"params\":{\"message\":{\"messageId\":\"1\",\"role\":\"ROLE_USER\","
        "\"parts\":[{");
    ngx_http_a2a_page_part(b, skill);
    ngx_http_a2a_buf_literal(b, "}]},\"metadata\":{");
    ngx_http_a2a_json_string(b, "skill", &skill->id);
    ngx_http_a2a_json_raw(b, NULL, &skill->executor->example_metadata);

    ngx_http_a2a_buf_literal(
        b, "}}}\n```\n\nThe answer is in `result.task.artifacts`.\n");

    if (agent->card->conf.streaming) {
        ngx_http_a2a_buf_literal(
            b, "`SendStreamingMessage` delivers it as it is made.\n");
    }

    ngx_http_a2a_page_extensions(b, skill);
    ngx_http_a2a_page_own_url(b, skill, url);
}


static void
ngx_http_a2a_page_limits(ngx_http_a2a_buf_t *b, ngx_http_a2a_agent_t *agent)
{
    ngx_http_a2a_buf_printf(
        b,
        "\n| Directive | Value | Meaning |\n|---|---|---|\n"
        "| a2a_task_ttl | %Mms | How long a task may run |\n"
        "| a2a_input_timeout | %Mms | How long a task waits for input |\n"
        "| a2a_task_retention | %Mms | How long a finished task is kept |\n"
        "| a2a_context_ttl | %Mms | How long an idle conversation is kept |\n"
        "| a2a_task_max_size | %uz | Bytes that a task may hold |\n"
        "| a2a_heartbeat | %Mms | Time between a stream's comments |\n",
        agent->task_ttl, agent->input_timeout, agent->task_retention,
        agent->context_ttl, agent->task_max_size, agent->heartbeat);
}


void
ngx_http_a2a_entry_page(ngx_http_a2a_buf_t *b, ngx_http_a2a_agent_t *agent,
                        ngx_http_a2a_entry_t *entry, ngx_str_t *url)
{
    /*
     * a JSON string is a YAML one too, once it has no line break of Unicode's
     */

    ngx_http_a2a_buf_literal(b, "---\nname: ");
    ngx_http_a2a_json_string(b, NULL, &entry->id);
    ngx_http_a2a_buf_literal(b, "\ndescription: ");
    ngx_http_a2a_json_string(b, NULL, &entry->description);
    ngx_http_a2a_json_escape_breaks(b);
    ngx_http_a2a_buf_literal(b, "\n---\n\n# ");
    ngx_http_a2a_markdown(b, &entry->name);
    ngx_http_a2a_buf_literal(b, "\n\nPurpose: ");
    ngx_http_a2a_markdown(b, &entry->description);
    ngx_http_a2a_buf_literal(b, "\n\n");

    if (entry->skill) {
        ngx_http_a2a_page_skill(b, agent, entry->skill, url);

    } else if (entry->api->routes) {
        ngx_http_a2a_buf_literal(b, "Routes: ");
        ngx_http_a2a_entry_routes(b, agent, entry);
        ngx_http_a2a_buf_printf(b, "\n\n%s\n", entry->api->instructions);

    } else {
        ngx_http_a2a_buf_printf(b, "%s\n", entry->api->instructions);
        ngx_http_a2a_page_limits(b, agent);
    }

    if (agent->access->require_key) {
        ngx_http_a2a_buf_literal(b, "\nThis agent asks who you are: send "
                                    "`Authorization: Bearer KEY`.\n");
    }
}
