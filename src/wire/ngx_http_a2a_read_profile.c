
/*
 * Reads another agent's card.  Only its interface is needed to call it, so any
 * other member that is missing or malformed is left out.
 */


#include "base/ngx_http_a2a_json.h"
#include "wire/ngx_http_a2a_profile.h"
#include "wire/ngx_http_a2a_reader.h"
#include "wire/ngx_http_a2a_wire.h"


/* each skill may repeat the default modes on our card, so those are short */
#define NGX_HTTP_A2A_PROFILE_MODES_SIZE 1024

#define NGX_HTTP_A2A_PROFILE_ITEMS   64
#define NGX_HTTP_A2A_PROFILE_URI_LEN 1024


/* in rising order of preference */
typedef enum {
    NGX_HTTP_A2A_SPEAKS_NONE = 0,
    NGX_HTTP_A2A_SPEAKS_LATER,   /* a later 1.x, which may still take 1.0 */
    NGX_HTTP_A2A_SPEAKS_REST_03, /* whose SDKs lose errors and file names */
    NGX_HTTP_A2A_SPEAKS_03,
    NGX_HTTP_A2A_SPEAKS_10
} ngx_http_a2a_speaks_e;


typedef struct {
    ngx_pool_t             *pool;
    ngx_http_a2a_profile_t *profile;
    ngx_uint_t              speaks; /* of the best interface so far */
    ngx_uint_t              interfaces;
    ngx_uint_t              grpc; /* how many of them */
    ngx_uint_t              failed;
} ngx_http_a2a_card_reader_t;


#define ngx_http_a2a_profile_text(object, key, s)                              \
    ngx_http_a2a_span_text(ngx_http_a2a_member(object, key), s)


/* whether its bytes are all in a range, and none is DEL */

static ngx_uint_t
ngx_http_a2a_bytes_within(ngx_str_t *s, u_char low, u_char high)
{
    size_t i;

    for (i = 0; i < s->len; i++) {
        if (s->data[i] < low || s->data[i] > high || s->data[i] == 0x7f) {
            return 0;
        }
    }

    return 1;
}


static void
ngx_http_a2a_profile_add(ngx_http_a2a_card_reader_t *rd, ngx_array_t **list,
                         ngx_str_t *s)
{
    ngx_str_t *item;

    if (*list == NULL) {
        *list = ngx_array_create(rd->pool, 2, sizeof(ngx_str_t));
    }

    item = *list ? ngx_array_push(*list) : NULL;

    if (item == NULL) {
        rd->failed = 1;
        return;
    }

    *item = *s;
}


static ngx_array_t *
ngx_http_a2a_profile_list(ngx_http_a2a_card_reader_t *rd,
                          ngx_http_a2a_span_t *object, const char *key,
                          ngx_uint_t modes)
{
    size_t               room = NGX_HTTP_A2A_PROFILE_MODES_SIZE;
    ngx_str_t            s;
    ngx_array_t         *list = NULL;
    ngx_http_a2a_span_t *array, *item;

    array = ngx_http_a2a_member(object, key);

    ngx_http_a2a_each_element (item, array) {
        if (!ngx_http_a2a_span_text(item, &s) || s.len == 0
            || (list && list->nelts == NGX_HTTP_A2A_PROFILE_ITEMS))
        {
            continue;
        }

        if (modes) {
            if (s.len > room || !ngx_http_a2a_bytes_within(&s, ' ', '~')) {
                continue;
            }

            room -= s.len;
        }

        ngx_http_a2a_profile_add(rd, &list, &s);
    }

    return list;
}

#define ngx_http_a2a_profile_modes(rd, object, key)                            \
    ngx_http_a2a_profile_list(rd, object, key, 1)

#define ngx_http_a2a_profile_texts(rd, object, key)                            \
    ngx_http_a2a_profile_list(rd, object, key, 0)


/* 0.2 has the same methods as 0.3 */

static ngx_uint_t
ngx_http_a2a_profile_speaks(ngx_http_a2a_span_t *entry)
{
    ngx_str_t major, minor, rest;

    ngx_http_a2a_profile_text(entry, "protocolVersion", &rest);
    ngx_http_a2a_trim(&rest);
    (void) ngx_http_a2a_take(&rest, "v");

    ngx_http_a2a_cut(&rest, '.', &major, &rest);
    ngx_http_a2a_cut(&rest, '.', &minor, &rest);

    if (major.len == 0 || ngx_http_a2a_is(&major, "1")) {
        return minor.len == 0 || ngx_http_a2a_is(&minor, "0")
                   ? NGX_HTTP_A2A_SPEAKS_10
                   : NGX_HTTP_A2A_SPEAKS_LATER;
    }

    return ngx_http_a2a_is(&major, "0") ? NGX_HTTP_A2A_SPEAKS_03
                                        : NGX_HTTP_A2A_SPEAKS_NONE;
}


static void
ngx_http_a2a_profile_interface(ngx_http_a2a_card_reader_t *rd,
                               ngx_http_a2a_span_t *entry, const char *key,
                               ngx_uint_t speaks)
{
    ngx_str_t               url, binding;
    ngx_uint_t              rpc, dialect;
    ngx_http_a2a_profile_t *profile = rd->profile;

    if (!ngx_http_a2a_profile_text(entry, "url", &url)) {
        return;
    }

    ngx_http_a2a_profile_text(entry, key, &binding);
    ngx_http_a2a_trim(&binding);

    rd->interfaces++;
    rd->grpc += ngx_http_a2a_is_word(&binding, "GRPC");

    rpc = binding.len == 0 || ngx_http_a2a_is_word(&binding, "JSONRPC")
          || ngx_http_a2a_is_word(&binding, "JSON-RPC");

    if (!rpc && !ngx_http_a2a_is_word(&binding, "HTTP+JSON")) {
        return;
    }

    if (speaks == NGX_HTTP_A2A_SPEAKS_03) {
        dialect = rpc ? NGX_HTTP_A2A_RPC_03 : NGX_HTTP_A2A_REST_03;
        speaks = rpc ? speaks : NGX_HTTP_A2A_SPEAKS_REST_03;

    } else {
        dialect = rpc ? NGX_HTTP_A2A_RPC_10 : NGX_HTTP_A2A_REST_10;
    }

    if (speaks <= rd->speaks) {
        return;
    }

    rd->speaks = speaks;
    profile->dialect = dialect;

    ngx_http_a2a_trim(&url);

    profile->url = url;
    ngx_http_a2a_profile_text(entry, "tenant", &profile->tenant);
}


static const char *
ngx_http_a2a_profile_interfaces(ngx_http_a2a_card_reader_t *rd,
                                ngx_http_a2a_span_t        *card)
{
    ngx_http_a2a_span_t *list, *entry;

    list = ngx_http_a2a_member(card, "supportedInterfaces");

    ngx_http_a2a_each_element (entry, list) {
        ngx_http_a2a_profile_interface(rd, entry, "protocolBinding",
                                       ngx_http_a2a_profile_speaks(entry));
    }

    /* only 0.3 has these members, whatever "protocolVersion" is set to */

    ngx_http_a2a_profile_interface(rd, card, "preferredTransport",
                                   NGX_HTTP_A2A_SPEAKS_03);

    list = ngx_http_a2a_member(card, "additionalInterfaces");

    ngx_http_a2a_each_element (entry, list) {
        ngx_http_a2a_profile_interface(rd, entry, "transport",
                                       NGX_HTTP_A2A_SPEAKS_03);
    }

    if (rd->speaks) {
        return NULL;
    }

    if (rd->interfaces == 0) {
        return "is not an agent card: it has neither \"supportedInterfaces\" "
               "nor \"url\"";
    }

    return rd->grpc == rd->interfaces
               ? "offers only gRPC, and nginx needs JSONRPC or HTTP+JSON"
               : "offers neither JSONRPC nor HTTP+JSON in A2A 0.3 or 1.0";
}


/* default values are left out, as a signature's verifier would drop them */

static void
ngx_http_a2a_profile_extensions(ngx_http_a2a_card_reader_t *rd,
                                ngx_http_a2a_span_t        *list)
{
    ngx_str_t            uri, description;
    ngx_uint_t           n = 0;
    ngx_http_a2a_buf_t   b;
    ngx_http_a2a_span_t *entry, *params;

    ngx_http_a2a_buf_init(&b, rd->pool, 256, NGX_MAX_INT32_VALUE);

    ngx_http_a2a_each_element (entry, list) {
        ngx_http_a2a_profile_text(entry, "uri", &uri);
        ngx_http_a2a_trim(&uri);

        /* no caller could name these in a header */

        if (uri.len == 0 || uri.len > NGX_HTTP_A2A_PROFILE_URI_LEN
            || !ngx_http_a2a_bytes_within(&uri, '!', '~')
            || ngx_strlchr(uri.data, uri.data + uri.len, ',')
            || n == NGX_HTTP_A2A_PROFILE_ITEMS)
        {
            continue;
        }

        if (n++ == 0) {
            ngx_http_a2a_json_array(&b, NULL);
        }

        ngx_http_a2a_profile_text(entry, "description", &description);

        ngx_http_a2a_json_object(&b, NULL);
        ngx_http_a2a_json_string(&b, "uri", &uri);
        ngx_http_a2a_json_optional(&b, "description", &description);

        if (ngx_http_a2a_span_is(ngx_http_a2a_span_get(entry, "required"),
                                 TRUE)) {
            ngx_http_a2a_json_bool(&b, "required", 1);
            ngx_http_a2a_profile_add(rd, &rd->profile->required, &uri);
        }

        params = ngx_http_a2a_span_get(entry, "params");

        if (ngx_http_a2a_span_first_key(params)) {
            ngx_http_a2a_json_span(&b, "params", params);
        }

        ngx_http_a2a_json_object_end(&b);
    }

    if (n) {
        ngx_http_a2a_json_array_end(&b);
    }

    rd->failed |= b.failed;
    rd->profile->extensions = b.str;
}


static void
ngx_http_a2a_profile_skill(ngx_http_a2a_card_reader_t *rd,
                           ngx_http_a2a_span_t        *entry)
{
    ngx_str_t                     id;
    ngx_uint_t                    i;
    ngx_array_t                  *skills = &rd->profile->skills;
    ngx_http_a2a_profile_skill_t *skill = skills->elts;

    ngx_http_a2a_profile_text(entry, "id", &id);

    if (id.len == 0 || id.len > NGX_HTTP_A2A_ID_MAX
        || !ngx_http_a2a_bytes_within(&id, ' ', 0xff))
    {
        return;
    }

    for (i = 0; i < skills->nelts; i++, skill++) {
        if (ngx_http_a2a_equal(&skill->id, &id)) {
            return;
        }
    }

    skills->nelts++;

    skill->id = id;
    ngx_http_a2a_profile_text(entry, "name", &skill->name);
    ngx_http_a2a_profile_text(entry, "description", &skill->description);

    skill->tags = ngx_http_a2a_profile_texts(rd, entry, "tags");
    skill->examples = ngx_http_a2a_profile_texts(rd, entry, "examples");
    skill->input_modes = ngx_http_a2a_profile_modes(rd, entry, "inputModes");
    skill->output_modes = ngx_http_a2a_profile_modes(rd, entry, "outputModes");

    if (skill->tags == NULL) {
        ngx_http_a2a_profile_add(rd, &skill->tags, &id);
    }
}


static void
ngx_http_a2a_profile_skills(ngx_http_a2a_card_reader_t *rd,
                            ngx_http_a2a_span_t        *list)
{
    ngx_uint_t           n;
    ngx_http_a2a_span_t *entry;

    n = ngx_http_a2a_span_elements(list);

    rd->profile->more_skills = n > NGX_HTTP_A2A_PROFILE_SKILLS;
    n = ngx_min(n, NGX_HTTP_A2A_PROFILE_SKILLS);

    if (ngx_array_init(&rd->profile->skills, rd->pool, n + 1,
                       sizeof(ngx_http_a2a_profile_skill_t))
        != NGX_OK)
    {
        rd->failed = 1;
        return;
    }

    for (entry = ngx_http_a2a_span_first(list); n--;
         entry = ngx_http_a2a_span_next(list, entry))
    {
        ngx_http_a2a_profile_skill(rd, entry);
    }
}


ngx_int_t
ngx_http_a2a_wire_profile(ngx_pool_t *pool, ngx_str_t *text,
                          ngx_http_a2a_profile_t *profile, const char **why)
{
    ngx_http_a2a_scan_t        scan;
    ngx_http_a2a_span_t       *card, *member;
    ngx_http_a2a_card_reader_t rd = { .pool = pool, .profile = profile };

    ngx_memzero(profile, sizeof(ngx_http_a2a_profile_t));

    card = ngx_http_a2a_scan(&scan, pool, text);

    if (card == NULL) {
        *why = "is not JSON";
        return scan.no_memory ? NGX_ERROR : NGX_DECLINED;
    }

    *why = ngx_http_a2a_profile_interfaces(&rd, card);

    if (*why) {
        ngx_http_a2a_scan_free(&scan);
        return NGX_DECLINED;
    }

    ngx_http_a2a_profile_text(card, "name", &profile->name);
    ngx_http_a2a_profile_text(card, "description", &profile->description);
    ngx_http_a2a_profile_text(card, "version", &profile->version);
    ngx_http_a2a_profile_text(card, "iconUrl", &profile->icon);
    ngx_http_a2a_profile_text(card, "documentationUrl",
                              &profile->documentation);

    member = ngx_http_a2a_span_get(card, "provider");

    ngx_http_a2a_profile_text(member, "organization", &profile->provider);
    ngx_http_a2a_profile_text(member, "url", &profile->provider_url);

    profile->input_modes =
        ngx_http_a2a_profile_modes(&rd, card, "defaultInputModes");
    profile->output_modes =
        ngx_http_a2a_profile_modes(&rd, card, "defaultOutputModes");

    member = ngx_http_a2a_span_get(card, "capabilities");

    profile->streaming =
        ngx_http_a2a_span_is(ngx_http_a2a_span_get(member, "streaming"), TRUE);

    ngx_http_a2a_profile_extensions(
        &rd, ngx_http_a2a_span_get(member, "extensions"));
    ngx_http_a2a_profile_skills(&rd, ngx_http_a2a_span_get(card, "skills"));

    ngx_http_a2a_scan_free(&scan);

    return rd.failed ? NGX_ERROR : NGX_OK;
}
