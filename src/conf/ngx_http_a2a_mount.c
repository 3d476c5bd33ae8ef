
/*
 * How requests reach an agent.
 *
 * An agent's settings are those of one location: the one with "a2a on" or, for
 * a server, a generated named location.  Each further path gets an alias: a
 * generated location that is pointed at those settings once every module has
 * merged them.  So the same access rules and limits apply on every path.
 */


#include "conf/ngx_http_a2a_conf.h"
#include "http/ngx_http_a2a_http.h"


/* nginx 1.22 keeps the length of a location's name in one byte */
#define NGX_HTTP_A2A_NAME_MAX 255
#define NGX_HTTP_A2A_PATH_MAX 200

#define NGX_HTTP_A2A_ALIAS_EXACT    1
#define NGX_HTTP_A2A_ALIAS_OPTIONAL 2 /* skipped if the path is taken */

#define ngx_http_a2a_queued_location(q)                                        \
    (((ngx_http_location_queue_t *) (q))->exact                                \
         ? ((ngx_http_location_queue_t *) (q))->exact                          \
         : ((ngx_http_location_queue_t *) (q))->inclusive)


ngx_http_a2a_agent_t *
ngx_http_a2a_agent_of(ngx_http_request_t *r)
{
    ngx_http_a2a_loc_conf_t *alcf;

    alcf = ngx_http_get_module_loc_conf(r, ngx_http_a2a_module);

    return alcf->agent;
}


char *
ngx_http_a2a_mount_directive(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_a2a_loc_conf_t *alcf = conf;

    static ngx_str_t named = ngx_string("location @ngx_http_a2a {}");

    char                     *rv;
    ngx_uint_t                server_level;
    ngx_http_a2a_mount_t     *mount;
    ngx_http_a2a_main_conf_t *amcf;
    ngx_http_core_loc_conf_t *clcf;

    rv = ngx_conf_set_flag_slot(cf, cmd, conf);
    if (rv != NGX_CONF_OK) {
        return rv;
    }

    clcf = ngx_http_conf_get_module_loc_conf(cf, ngx_http_core_module);
    server_level = cf->cmd_type == NGX_HTTP_SRV_CONF;

    if (server_level) {
        if (ngx_http_a2a_conf_generate(cf, &named) != NGX_CONF_OK) {
            return NGX_CONF_ERROR;
        }

        clcf = ngx_http_a2a_queued_location(ngx_queue_last(clcf->locations));

    } else if (!alcf->enable) {
        return NGX_CONF_OK;

    } else if (clcf->exact_match
#if (NGX_PCRE)
               || clcf->regex
#endif
               || clcf->name.data[0] != '/'
               || clcf->name.len > NGX_HTTP_A2A_PATH_MAX)
    {
        return "needs a server or a prefix location of up to 200 bytes, such "
               "as \"location /agent\", since an agent has routes below its "
               "path";
    }

    amcf = ngx_http_conf_get_module_main_conf(cf, ngx_http_a2a_module);

    mount = ngx_array_push(&amcf->mounts);
    if (mount == NULL) {
        return NGX_CONF_ERROR;
    }

    mount->conf = alcf;
    mount->server = ngx_http_conf_get_module_srv_conf(cf, ngx_http_core_module);
    mount->place = ngx_http_a2a_here(cf);
    mount->server_level = server_level;
    mount->location = clcf;

    if (ngx_array_init(&mount->aliases, cf->pool, 8, sizeof(void *)) != NGX_OK)
    {
        return NGX_CONF_ERROR;
    }

    return NGX_CONF_OK;
}


static void
ngx_http_a2a_drop_slashes(ngx_str_t *path)
{
    while (path->len && path->data[path->len - 1] == '/') {
        path->len--;
    }
}


char *
ngx_http_a2a_management_directive(ngx_conf_t *cf, ngx_command_t *cmd,
                                  void *conf)
{
    ngx_str_t *path;

    path = (ngx_str_t *) cf->args->elts + 1;

    if (!ngx_http_a2a_is(path, "off")) {
        ngx_http_a2a_drop_slashes(path);

        if (path->len == 0 || path->len > NGX_HTTP_A2A_PATH_MAX
            || path->data[0] != '/' || strpbrk((char *) path->data, "$?#"))
        {
            return "takes \"off\" or a path of up to 200 bytes without "
                   "variables, such as \"/admin/a2a\"";
        }
    }

    return ngx_http_a2a_word_directive(cf, cmd, conf);
}


ngx_int_t
ngx_http_a2a_choose_paths(ngx_conf_t *cf, ngx_http_a2a_mount_t *mount)
{
    ngx_str_t            *path;
    ngx_http_a2a_word_t  *given;
    ngx_http_a2a_agent_t *agent;

    agent = mount->conf->agent;
    given = mount->conf->management;

    if (mount->server_level) {
        ngx_str_set(&agent->endpoint, "/a2a");

    } else {
        agent->endpoint = mount->location->name;
        ngx_http_a2a_drop_slashes(&agent->endpoint);
    }

    if (given && ngx_http_a2a_is(&given->value, "off")) {
        return NGX_OK;
    }

    agent->managed = 1;
    path = &agent->management;

    if (given == NULL) {
        if (mount->server_level) {
            ngx_str_set(path, "/api/a2a");
            return NGX_OK;
        }

        return ngx_http_a2a_format(cf->pool, path, "%V/api", &agent->endpoint);
    }

    *path = given->value;

    if (path->len <= agent->endpoint.len
        && ngx_memcmp(path->data, agent->endpoint.data, path->len) == 0
        && (path->len == agent->endpoint.len
            || agent->endpoint.data[path->len] == '/'))
    {
        ngx_http_a2a_conf_move_to(cf, &given->place);

        return ngx_http_a2a_conf_error(
            cf,
            "the management path \"%V\" would hide the endpoint \"%V\"; choose "
            "a path beside it or below it",
            path, &agent->endpoint);
    }

    return NGX_OK;
}


/* a prefix location of this name, or with ALIAS_EXACT an exact one too */

static ngx_http_location_queue_t *
ngx_http_a2a_find_location(ngx_queue_t *locations, ngx_str_t *name,
                           ngx_uint_t flags)
{
    ngx_queue_t               *q;
    ngx_http_core_loc_conf_t  *clcf;
    ngx_http_location_queue_t *lq;

    for (q = locations ? ngx_queue_head(locations) : NULL; q != locations;
         q = ngx_queue_next(q))
    {
        lq = (ngx_http_location_queue_t *) q;
        clcf = ngx_http_a2a_queued_location(q);

        if (ngx_http_a2a_equal(&clcf->name, name)
            && (lq->inclusive
                || (clcf->exact_match && (flags & NGX_HTTP_A2A_ALIAS_EXACT))))
        {
            return lq;
        }

        lq = ngx_http_a2a_find_location(clcf->locations, name, flags);
        if (lq) {
            return lq;
        }
    }

    return NULL;
}


/*
 * An alias's loc_conf until ngx_http_a2a_bind_mount() replaces it.  Earlier
 * modules have merged already, so it shares the server's confs for them; this
 * module and later ones get fresh confs to merge.
 */

static void **
ngx_http_a2a_alias_settings(ngx_conf_t *cf, void **server)
{
    void             **loc_conf;
    ngx_uint_t         i;
    ngx_module_t      *m;
    ngx_http_module_t *module;

    loc_conf = ngx_palloc(cf->pool, sizeof(void *) * ngx_http_max_module);
    if (loc_conf == NULL) {
        return NULL;
    }

    ngx_memcpy(loc_conf, server, sizeof(void *) * ngx_http_max_module);

    for (i = 0; cf->cycle->modules[i]; i++) {
        m = cf->cycle->modules[i];

        if (m->type != NGX_HTTP_MODULE) {
            continue;
        }

        module = m->ctx;

        if (module->create_loc_conf && m->index >= ngx_http_a2a_module.index) {
            loc_conf[m->ctx_index] = module->create_loc_conf(cf);
            if (loc_conf[m->ctx_index] == NULL) {
                return NULL;
            }
        }
    }

    return loc_conf;
}


static ngx_int_t
ngx_http_a2a_add_alias(ngx_conf_t *cf, ngx_http_a2a_mount_t *mount,
                       ngx_str_t *base, const char *rest, ngx_uint_t flags)
{
    void                     **server;
    ngx_str_t                  name;
    ngx_http_a2a_loc_conf_t   *alcf;
    ngx_http_core_loc_conf_t  *root, *alias, **listed;
    ngx_http_location_queue_t *taken;

    server = mount->server->ctx->loc_conf;
    root = server[ngx_http_core_module.ctx_index];

    if (ngx_http_a2a_format(cf->pool, &name, "%V%s", base, rest) != NGX_OK) {
        return NGX_ERROR;
    }

    taken = ngx_http_a2a_find_location(root->locations, &name, flags);

    if (taken) {
        alias = ngx_http_a2a_queued_location(taken);
        alcf = alias->loc_conf[ngx_http_a2a_module.ctx_index];

        if ((flags & NGX_HTTP_A2A_ALIAS_OPTIONAL) || !mount->conf->enable
            || alcf->enable == 0)
        {
            return NGX_OK;
        }

        return ngx_http_a2a_conf_error(
            cf,
            "the agent needs the path \"%V\", which is taken at %s:%ui; remove "
            "that location, move \"a2a on\" into a location, or give each "
            "agent an \"a2a_management\" path of its own",
            &name, taken->file_name, taken->line);
    }

    alias = ngx_palloc(cf->pool, sizeof(ngx_http_core_loc_conf_t));
    listed = ngx_array_push(&mount->aliases);

    if (alias == NULL || listed == NULL) {
        return NGX_ERROR;
    }

    *listed = alias;

    *alias = *root;
    alias->name = name;
    alias->exact_match = (flags & NGX_HTTP_A2A_ALIAS_EXACT) != 0;
    alias->locations = NULL;

    alias->loc_conf = ngx_http_a2a_alias_settings(cf, server);
    if (alias->loc_conf == NULL) {
        return NGX_ERROR;
    }

    alias->loc_conf[ngx_http_core_module.ctx_index] = alias;

    return ngx_http_add_location(cf, &root->locations, alias);
}


/* the card's paths are exact, so a regex against dot files cannot take them */

static ngx_int_t
ngx_http_a2a_add_cards_at(ngx_conf_t *cf, ngx_http_a2a_mount_t *mount,
                          ngx_str_t *base, ngx_uint_t with_keys)
{
    ngx_uint_t i;

    static const char *const paths[] = { "/.well-known/jwks.json",
                                         "/.well-known/agent.json",
                                         "/.well-known/agent-card.json", NULL };

    for (i = !with_keys; paths[i]; i++) {
        if (base->len + ngx_strlen(paths[i]) <= NGX_HTTP_A2A_NAME_MAX
            && ngx_http_a2a_add_alias(cf, mount, base, paths[i],
                                      NGX_HTTP_A2A_ALIAS_EXACT
                                          | NGX_HTTP_A2A_ALIAS_OPTIONAL)
                   != NGX_OK)
        {
            return NGX_ERROR;
        }
    }

    return NGX_OK;
}


/* whether a prefix location that is longer than "len" matches the path */

static ngx_uint_t
ngx_http_a2a_has_closer(ngx_queue_t *locations, ngx_str_t *path, size_t len)
{
    ngx_queue_t              *q;
    ngx_http_core_loc_conf_t *clcf;

    for (q = locations ? ngx_queue_head(locations) : NULL; q != locations;
         q = ngx_queue_next(q))
    {
        clcf = ((ngx_http_location_queue_t *) q)->inclusive;

        if (clcf && clcf->name.len <= path->len
            && ngx_memcmp(clcf->name.data, path->data, clcf->name.len) == 0
            && (clcf->name.len > len
                || ngx_http_a2a_has_closer(clcf->locations, path, len)))
        {
            return 1;
        }
    }

    return 0;
}


static ngx_int_t
ngx_http_a2a_add_card_aliases(ngx_conf_t *cf, ngx_http_a2a_mount_t *mount)
{
    ngx_str_t                 base = ngx_string("");
    ngx_uint_t                i;
    ngx_http_core_loc_conf_t *root;
    ngx_http_a2a_agent_t     *agent = mount->conf->agent;
    ngx_http_a2a_skill_t     *skills = agent->skills.elts;

    /*
     * A server's card is at its root, where jwks.json may be someone else's.
     * No regex applies below its endpoint.
     */

    if (mount->server_level) {
        return ngx_http_a2a_add_cards_at(cf, mount, &base, 0);
    }

    root = mount->server->ctx->loc_conf[ngx_http_core_module.ctx_index];

    for (i = 0; i < agent->skills.nelts; i++) {
        if (skills[i].internal) {
            continue;
        }

        if (ngx_http_a2a_format(cf->temp_pool, &base,
                                "%V" NGX_HTTP_A2A_SKILLS_PATH "%V/",
                                &agent->endpoint, &skills[i].id)
            != NGX_OK)
        {
            return NGX_ERROR;
        }

        /* a location that has the skill's URL has its cards too */

        if (ngx_http_a2a_has_closer(root->locations, &base,
                                    mount->location->name.len)) {
            continue;
        }

        base.len--;

        if (ngx_http_a2a_add_cards_at(cf, mount, &base, 0) != NGX_OK) {
            return NGX_ERROR;
        }
    }

    return ngx_http_a2a_add_cards_at(cf, mount, &agent->endpoint, 1);
}


/* OAuth's metadata of the endpoint and of its MCP route, each at two paths */

static ngx_int_t
ngx_http_a2a_add_resource_aliases(ngx_conf_t *cf, ngx_http_a2a_mount_t *mount)
{
    ngx_str_t             base;
    ngx_uint_t            i;
    ngx_http_a2a_agent_t *agent = mount->conf->agent;

    static const char *const forms[] = { NGX_HTTP_A2A_RESOURCE_PATH "%V",
                                         "%V" NGX_HTTP_A2A_RESOURCE_PATH };

    for (i = 0; agent->access->issuers && i < 2; i++) {
        if (ngx_http_a2a_format(cf->temp_pool, &base, forms[i],
                                &agent->endpoint)
                != NGX_OK
            || ngx_http_a2a_add_alias(cf, mount, &base, "",
                                      NGX_HTTP_A2A_ALIAS_EXACT
                                          | NGX_HTTP_A2A_ALIAS_OPTIONAL)
                   != NGX_OK
            || (agent->mcp
                && ngx_http_a2a_add_alias(
                       cf, mount, &base, NGX_HTTP_A2A_MCPD_PATH,
                       NGX_HTTP_A2A_ALIAS_EXACT | NGX_HTTP_A2A_ALIAS_OPTIONAL)
                       != NGX_OK))
        {
            return NGX_ERROR;
        }
    }

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_mount_server(ngx_conf_t *cf, ngx_http_a2a_mount_t *mount)
{
    ngx_str_t *endpoint;

    endpoint = &mount->conf->agent->endpoint;

    if (ngx_http_a2a_add_alias(cf, mount, endpoint, "",
                               NGX_HTTP_A2A_ALIAS_EXACT)
        != NGX_OK)
    {
        return NGX_ERROR;
    }

    /* if the user has a "location /a2a", leave the paths below it alone too */

    if (mount->aliases.nelts == 0) {
        return NGX_OK;
    }

    return ngx_http_a2a_add_alias(cf, mount, endpoint, "/", 0);
}


static ngx_int_t
ngx_http_a2a_mount_location(ngx_conf_t *cf, ngx_http_a2a_mount_t *mount)
{
    ngx_queue_t              *q, *inner;
    ngx_http_a2a_agent_t     *agent;
    ngx_http_a2a_loc_conf_t  *alcf;
    ngx_http_core_loc_conf_t *clcf;

    agent = mount->conf->agent;

    if (mount->location->handler) {
        return ngx_http_a2a_conf_error(
            cf,
            "\"a2a on\" shares its location with \"proxy_pass\" or another "
            "directive that answers requests; give each a location of its own");
    }

    mount->location->handler = ngx_http_a2a_handler;

    /* "if" and "limit_except" blocks are unnamed locations */

    inner = mount->location->locations;

    for (q = inner ? ngx_queue_head(inner) : NULL; q != inner;
         q = ngx_queue_next(q))
    {
        clcf = ngx_http_a2a_queued_location(q);

        if (clcf->noname && clcf->handler == NULL) {
            clcf->handler = ngx_http_a2a_handler;

            alcf = clcf->loc_conf[ngx_http_a2a_module.ctx_index];
            alcf->agent = agent;
        }
    }

    if (agent->endpoint.len == 0) {
        return NGX_OK;
    }

    /* "location /agent/" does not match its own endpoint */

    return ngx_http_a2a_add_alias(cf, mount, &agent->endpoint, "",
                                  NGX_HTTP_A2A_ALIAS_EXACT
                                      | NGX_HTTP_A2A_ALIAS_OPTIONAL);
}


static ngx_int_t
ngx_http_a2a_mount(ngx_conf_t *cf, ngx_http_a2a_mount_t *mount)
{
    ngx_int_t             rc;
    ngx_http_a2a_agent_t *agent;

    ngx_http_a2a_conf_move_to(cf, &mount->place);

    rc = mount->server_level ? ngx_http_a2a_mount_server(cf, mount)
                             : ngx_http_a2a_mount_location(cf, mount);

    if (rc != NGX_OK || ngx_http_a2a_add_card_aliases(cf, mount) != NGX_OK
        || ngx_http_a2a_add_resource_aliases(cf, mount) != NGX_OK)
    {
        return NGX_ERROR;
    }

    agent = mount->conf->agent;

    if (agent->managed && (mount->server_level || mount->conf->management)) {
        return ngx_http_a2a_add_alias(cf, mount, &agent->management, "/", 0);
    }

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_add_locations(ngx_conf_t *cf, ngx_http_a2a_main_conf_t *amcf)
{
    ngx_uint_t            i, server_level;
    ngx_http_a2a_mount_t *mounts;

    mounts = amcf->mounts.elts;

    /* agents in locations first, so that a server's agent gives way to them */

    for (server_level = 0; server_level <= 1; server_level++) {
        for (i = 0; i < amcf->mounts.nelts; i++) {
            if (mounts[i].server_level == server_level
                && ngx_http_a2a_mount(cf, &mounts[i]) != NGX_OK)
            {
                return NGX_ERROR;
            }
        }
    }

    return NGX_OK;
}


/*
 * Points the aliases at a copy of the agent's location.  The copy has no nested
 * locations, so nginx's search for a location ends there.
 */

static ngx_int_t
ngx_http_a2a_bind_mount(ngx_conf_t *cf, ngx_http_a2a_mount_t *mount)
{
    void                    **loc_conf;
    ngx_uint_t                i;
    ngx_http_core_loc_conf_t *clcf, **aliases;

    clcf = ngx_palloc(cf->pool, sizeof(ngx_http_core_loc_conf_t));
    loc_conf = ngx_palloc(cf->pool, sizeof(void *) * ngx_http_max_module);

    if (clcf == NULL || loc_conf == NULL) {
        return NGX_ERROR;
    }

    ngx_memcpy(loc_conf, mount->location->loc_conf,
               sizeof(void *) * ngx_http_max_module);

    loc_conf[ngx_http_core_module.ctx_index] = clcf;
    loc_conf[ngx_http_a2a_module.ctx_index] = mount->conf;

    *clcf = *mount->location;

    clcf->loc_conf = loc_conf;
    clcf->handler = ngx_http_a2a_handler;
    clcf->named = 0;
    clcf->noregex = 1;
    clcf->static_locations = NULL;
#if (NGX_PCRE)
    clcf->regex_locations = NULL;
#endif

    aliases = mount->aliases.elts;

    for (i = 0; i < mount->aliases.nelts; i++) {
        aliases[i]->loc_conf = loc_conf;
    }

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_bind_aliases(ngx_conf_t *cf, ngx_http_a2a_main_conf_t *amcf)
{
    ngx_uint_t            i, identities;
    ngx_http_a2a_mount_t *mounts;

    mounts = amcf->mounts.elts;
    identities = 0;

    for (i = 0; i < amcf->mounts.nelts; i++) {
        if (ngx_http_a2a_bind_mount(cf, &mounts[i]) != NGX_OK) {
            return NGX_ERROR;
        }

        identities |= mounts[i].conf->identity != NULL;
    }

    return identities ? ngx_http_a2a_watch_passwords(cf) : NGX_OK;
}
