
/*
 * The stored form of events and webhooks, format version 1.
 *
 *   record = (version << 4 | type), field..., 0
 *   field  = tag, length (base 128, low bits first), bytes
 *
 * Numbers are little-endian, in as few bytes as they need.  A message or a
 * part tag opens one, and the fields that follow belong to it.  A reader skips
 * tags that it does not know, so later releases can add them.
 */

#include "base/ngx_http_a2a_model.h"


#define NGX_HTTP_A2A_FORMAT      1
#define NGX_HTTP_A2A_RECORD_HOOK 15

#define NGX_HTTP_A2A_FLAG_APPEND 0x01
#define NGX_HTTP_A2A_FLAG_LAST   0x02
#define NGX_HTTP_A2A_FLAG_BARE   0x04
#define NGX_HTTP_A2A_FLAG_CHAT   0x08
#define NGX_HTTP_A2A_FLAG_AMEND  0x80


typedef enum {
    NGX_HTTP_A2A_TAG_END = 0,
    NGX_HTTP_A2A_TAG_FLAGS = 1,
    NGX_HTTP_A2A_TAG_STATE = 2,
    NGX_HTTP_A2A_TAG_TIME = 3,
    NGX_HTTP_A2A_TAG_EXPIRES = 4,
    NGX_HTTP_A2A_TAG_VERSION = 5,
    NGX_HTTP_A2A_TAG_MESSAGE = 6, /* its number says "from the agent" */
    NGX_HTTP_A2A_TAG_SHARE = 7,
    NGX_HTTP_A2A_TAG_EPOCH = 8,

    /* the strings of a structure: the tag plus the index in its table */
    NGX_HTTP_A2A_TAG_EVENT_TEXT = 16,
    NGX_HTTP_A2A_TAG_MESSAGE_TEXT = 32,
    NGX_HTTP_A2A_TAG_PART_TEXT = 48,
    NGX_HTTP_A2A_TAG_HOOK_TEXT = 64,

    /* plus the part's kind; holds its value */
    NGX_HTTP_A2A_TAG_PART = 80
} ngx_http_a2a_tag_e;


#define ngx_http_a2a_tag_is_part(tag)                                          \
    ((tag) >= NGX_HTTP_A2A_TAG_PART                                            \
     && (tag) <= NGX_HTTP_A2A_TAG_PART + NGX_HTTP_A2A_PART_DATA)


typedef struct {
    ngx_uint_t tag;
    ngx_uint_t n;
    size_t     offsets[13];
} ngx_http_a2a_layout_t;


/* positions in these tables are stored: only ever add at the end */

static const ngx_http_a2a_layout_t ngx_http_a2a_event_layout = {
    NGX_HTTP_A2A_TAG_EVENT_TEXT,
    13,
    {
        offsetof(ngx_http_a2a_event_t, metadata),
        offsetof(ngx_http_a2a_event_t, unique),
        offsetof(ngx_http_a2a_event_t, digest),
        offsetof(ngx_http_a2a_event_t, artifact.id),
        offsetof(ngx_http_a2a_event_t, artifact.name),
        offsetof(ngx_http_a2a_event_t, artifact.description),
        offsetof(ngx_http_a2a_event_t, artifact.metadata),
        offsetof(ngx_http_a2a_event_t, artifact.extensions),
        offsetof(ngx_http_a2a_event_t, sorted_digest),
        offsetof(ngx_http_a2a_event_t, checkpoint),
        offsetof(ngx_http_a2a_event_t, sender),
        offsetof(ngx_http_a2a_event_t, actor),
        offsetof(ngx_http_a2a_event_t, trace),
    },
};

static const ngx_http_a2a_layout_t ngx_http_a2a_message_layout = {
    NGX_HTTP_A2A_TAG_MESSAGE_TEXT,
    5,
    {
        offsetof(ngx_http_a2a_message_t, id),
        offsetof(ngx_http_a2a_message_t, chat_role),
        offsetof(ngx_http_a2a_message_t, metadata),
        offsetof(ngx_http_a2a_message_t, extensions),
        offsetof(ngx_http_a2a_message_t, references),
    },
};

static const ngx_http_a2a_layout_t ngx_http_a2a_part_layout = {
    NGX_HTTP_A2A_TAG_PART_TEXT,
    3,
    {
        offsetof(ngx_http_a2a_part_t, media_type),
        offsetof(ngx_http_a2a_part_t, filename),
        offsetof(ngx_http_a2a_part_t, metadata),
    },
};

static const ngx_http_a2a_layout_t ngx_http_a2a_hook_layout = {
    NGX_HTTP_A2A_TAG_HOOK_TEXT,
    6,
    {
        offsetof(ngx_http_a2a_hook_t, id),
        offsetof(ngx_http_a2a_hook_t, url),
        offsetof(ngx_http_a2a_hook_t, token),
        offsetof(ngx_http_a2a_hook_t, schemes),
        offsetof(ngx_http_a2a_hook_t, credentials),
        offsetof(ngx_http_a2a_hook_t, trace),
    },
};


static void
ngx_http_a2a_put_field(ngx_http_a2a_buf_t *b, ngx_uint_t tag, u_char *data,
                       size_t len)
{
    size_t  n;
    u_char *p;

    p = ngx_http_a2a_buf_reserve(b, 11 + len);
    if (p == NULL) {
        return;
    }

    *p++ = tag;

    for (n = len; n >= 0x80; n >>= 7) {
        *p++ = n | 0x80;
    }

    *p++ = n;

    if (len) {
        p = ngx_cpymem(p, data, len);
    }

    b->str.len = p - b->str.data;
}


static void
ngx_http_a2a_put_number(ngx_http_a2a_buf_t *b, ngx_uint_t tag, uint64_t n)
{
    size_t len;
    u_char bytes[8];

    if (n == 0 && tag != NGX_HTTP_A2A_TAG_MESSAGE) {
        return;
    }

    for (len = 0; n; n >>= 8) {
        bytes[len++] = n;
    }

    ngx_http_a2a_put_field(b, tag, bytes, len);
}


static void
ngx_http_a2a_put_strings(ngx_http_a2a_buf_t          *b,
                         const ngx_http_a2a_layout_t *layout, void *base)
{
    ngx_str_t *s;
    ngx_uint_t i;

    for (i = 0; i < layout->n; i++) {
        s = (ngx_str_t *) ((u_char *) base + layout->offsets[i]);

        if (s->len) {
            ngx_http_a2a_put_field(b, layout->tag + i, s->data, s->len);
        }
    }
}


static void
ngx_http_a2a_put_parts(ngx_http_a2a_buf_t *b, ngx_http_a2a_part_t *parts,
                       ngx_uint_t n)
{
    ngx_uint_t i;

    for (i = 0; i < n; i++) {
        ngx_http_a2a_put_field(b, NGX_HTTP_A2A_TAG_PART + parts[i].kind,
                               parts[i].value.data, parts[i].value.len);
        ngx_http_a2a_put_strings(b, &ngx_http_a2a_part_layout, &parts[i]);
    }
}


void
ngx_http_a2a_event_encode(ngx_http_a2a_buf_t *b, ngx_http_a2a_event_t *ev)
{
    ngx_uint_t              i;
    ngx_http_a2a_message_t *m;

    ngx_http_a2a_buf_byte(b, NGX_HTTP_A2A_FORMAT << 4 | ev->type);

    ngx_http_a2a_put_number(
        b, NGX_HTTP_A2A_TAG_FLAGS,
        (ev->append ? NGX_HTTP_A2A_FLAG_APPEND : 0)
            | (ev->last ? NGX_HTTP_A2A_FLAG_LAST : 0)
            | (ev->bare ? NGX_HTTP_A2A_FLAG_BARE : 0)
            | (ev->chat_form ? NGX_HTTP_A2A_FLAG_CHAT : 0)
            | (ev->amendment ? NGX_HTTP_A2A_FLAG_AMEND : 0));

    ngx_http_a2a_put_number(b, NGX_HTTP_A2A_TAG_STATE, ev->state);
    ngx_http_a2a_put_number(b, NGX_HTTP_A2A_TAG_TIME, ev->time);
    ngx_http_a2a_put_number(b, NGX_HTTP_A2A_TAG_EXPIRES, ev->expires);
    ngx_http_a2a_put_number(b, NGX_HTTP_A2A_TAG_EPOCH, ev->epoch);
    ngx_http_a2a_put_strings(b, &ngx_http_a2a_event_layout, ev);

    /* parts that come before any message are the artifact's */

    ngx_http_a2a_put_parts(b, ev->artifact.parts, ev->artifact.nparts);

    for (i = 0; i < ev->nmessages; i++) {
        m = &ev->messages[i];

        ngx_http_a2a_put_number(b, NGX_HTTP_A2A_TAG_MESSAGE, m->from_agent);
        ngx_http_a2a_put_strings(b, &ngx_http_a2a_message_layout, m);
        ngx_http_a2a_put_parts(b, m->parts, m->nparts);
    }

    ngx_http_a2a_buf_byte(b, NGX_HTTP_A2A_TAG_END);
}


void
ngx_http_a2a_hook_encode(ngx_http_a2a_buf_t *b, ngx_http_a2a_hook_t *hook)
{
    ngx_http_a2a_buf_byte(b,
                          NGX_HTTP_A2A_FORMAT << 4 | NGX_HTTP_A2A_RECORD_HOOK);
    ngx_http_a2a_put_number(b, NGX_HTTP_A2A_TAG_VERSION, hook->version);
    ngx_http_a2a_put_number(b, NGX_HTTP_A2A_TAG_SHARE, hook->share);
    ngx_http_a2a_put_strings(b, &ngx_http_a2a_hook_layout, hook);
    ngx_http_a2a_buf_byte(b, NGX_HTTP_A2A_TAG_END);
}


/* returns the tag of the field that it takes off "in", or NGX_ERROR */

static ngx_inline ngx_int_t
ngx_http_a2a_take_field(ngx_str_t *in, ngx_str_t *value)
{
    u_char    *p, *last, tag;
    uint64_t   len;
    ngx_uint_t shift;

    if (in->len == 0) {
        return NGX_ERROR;
    }

    p = in->data;
    last = p + in->len;

    tag = *p++;
    len = 0;

    for (shift = 0; tag != NGX_HTTP_A2A_TAG_END; shift += 7) {
        if (p == last || shift > 28) {
            return NGX_ERROR;
        }

        len |= (uint64_t) (*p & 0x7f) << shift;

        if (*p++ < 0x80) {
            break;
        }
    }

    if (len > (size_t) (last - p)) {
        return NGX_ERROR;
    }

    value->data = p;
    value->len = len;

    in->data = p + len;
    in->len = last - in->data;

    return tag;
}


/* seven bytes at most, so that it is never negative */

static int64_t
ngx_http_a2a_number(ngx_str_t *value)
{
    size_t  i;
    int64_t n;

    n = 0;

    for (i = ngx_min(value->len, 7); i; i--) {
        n = n << 8 | value->data[i - 1];
    }

    return n;
}


static ngx_inline void
ngx_http_a2a_take_string(const ngx_http_a2a_layout_t *layout, void *base,
                         ngx_uint_t tag, ngx_str_t *value)
{
    if (base && tag - layout->tag < layout->n) {
        *(ngx_str_t *) ((u_char *) base + layout->offsets[tag - layout->tag]) =
            *value;
    }
}


ngx_int_t
ngx_http_a2a_event_decode(ngx_pool_t *pool, ngx_str_t *log,
                          ngx_http_a2a_event_t *ev)
{
    int64_t                 flags;
    ngx_int_t               tag;
    ngx_str_t               in, rest, value;
    ngx_uint_t              nmessages, nparts, *counted;
    ngx_http_a2a_part_t    *part, *next;
    ngx_http_a2a_message_t *m;

    if (log->len == 0) {
        return NGX_DONE;
    }

    ngx_memzero(ev, sizeof(ngx_http_a2a_event_t));

    ev->type = log->data[0] ^ NGX_HTTP_A2A_FORMAT << 4;

    if (ev->type < NGX_HTTP_A2A_EVENT_INPUT
        || ev->type > NGX_HTTP_A2A_EVENT_ARTIFACT)
    {
        return NGX_ERROR;
    }

    in.data = log->data + 1;
    in.len = log->len - 1;

    /* the first pass checks the framing and counts */

    rest = in;
    nmessages = 0;
    nparts = 0;

    while ((tag = ngx_http_a2a_take_field(&rest, &value)) > 0) {
        nmessages += (tag == NGX_HTTP_A2A_TAG_MESSAGE);
        nparts += ngx_http_a2a_tag_is_part(tag);
    }

    if (tag == NGX_ERROR) {
        return NGX_ERROR;
    }

    ev->messages =
        ngx_pcalloc(pool, nmessages * sizeof(*m) + nparts * sizeof(*part)
                              + !(nmessages + nparts));
    if (ev->messages == NULL) {
        return NGX_ERROR;
    }

    m = NULL;
    part = NULL;
    next = (ngx_http_a2a_part_t *) (ev->messages + nmessages);

    ev->artifact.parts = next;
    counted = &ev->artifact.nparts;

    while ((tag = ngx_http_a2a_take_field(&in, &value)) > 0) {

        switch (tag) {

        case NGX_HTTP_A2A_TAG_FLAGS:
            flags = ngx_http_a2a_number(&value);
            ev->append = (flags & NGX_HTTP_A2A_FLAG_APPEND) != 0;
            ev->last = (flags & NGX_HTTP_A2A_FLAG_LAST) != 0;
            ev->bare = (flags & NGX_HTTP_A2A_FLAG_BARE) != 0;
            ev->chat_form = (flags & NGX_HTTP_A2A_FLAG_CHAT) != 0;
            ev->amendment = (flags & NGX_HTTP_A2A_FLAG_AMEND) != 0;
            break;

        case NGX_HTTP_A2A_TAG_STATE:
            ev->state = ngx_http_a2a_number(&value);
            break;

        case NGX_HTTP_A2A_TAG_TIME:
            ev->time = ngx_http_a2a_number(&value);
            break;

        case NGX_HTTP_A2A_TAG_EXPIRES:
            ev->expires = ngx_http_a2a_number(&value);
            break;

        case NGX_HTTP_A2A_TAG_EPOCH:
            ev->epoch = ngx_http_a2a_number(&value);
            break;

        case NGX_HTTP_A2A_TAG_MESSAGE:
            m = &ev->messages[ev->nmessages++];
            m->from_agent = (ngx_http_a2a_number(&value) != 0);
            m->parts = next;
            counted = &m->nparts;
            break;

        default:
            if (ngx_http_a2a_tag_is_part(tag)) {
                part = next++;
                part->kind = tag - NGX_HTTP_A2A_TAG_PART;
                part->value = value;
                (*counted)++;
                break;
            }

            ngx_http_a2a_take_string(&ngx_http_a2a_event_layout, ev, tag,
                                     &value);
            ngx_http_a2a_take_string(&ngx_http_a2a_message_layout, m, tag,
                                     &value);
            ngx_http_a2a_take_string(&ngx_http_a2a_part_layout, part, tag,
                                     &value);
        }
    }

    if (ev->state >= NGX_HTTP_A2A_STATES) {
        return NGX_ERROR;
    }

    *log = rest;

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_hook_decode(ngx_str_t *stored, ngx_http_a2a_hook_t *hook)
{
    ngx_int_t tag;
    ngx_str_t in, value;

    ngx_memzero(hook, sizeof(ngx_http_a2a_hook_t));

    if (stored->len == 0
        || stored->data[0]
               != (NGX_HTTP_A2A_FORMAT << 4 | NGX_HTTP_A2A_RECORD_HOOK))
    {
        return NGX_ERROR;
    }

    in.data = stored->data + 1;
    in.len = stored->len - 1;

    while ((tag = ngx_http_a2a_take_field(&in, &value)) > 0) {

        if (tag == NGX_HTTP_A2A_TAG_VERSION) {
            hook->version = ngx_http_a2a_number(&value);

        } else if (tag == NGX_HTTP_A2A_TAG_SHARE) {
            hook->share = ngx_http_a2a_number(&value);
        }

        ngx_http_a2a_take_string(&ngx_http_a2a_hook_layout, hook, tag, &value);
    }

    return (tag == NGX_ERROR) ? NGX_ERROR : NGX_OK;
}
