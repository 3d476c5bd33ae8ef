
/* Stream items, as services and remote agents send them. */


#include "wire/ngx_http_a2a_reader.h"


static ngx_http_a2a_event_t *ngx_http_a2a_add_event(ngx_http_a2a_reader_t *rd,
                                                    ngx_array_t *events,
                                                    ngx_uint_t   type);
static ngx_http_a2a_event_t *ngx_http_a2a_read_artifact(
    ngx_http_a2a_reader_t *rd, ngx_http_a2a_span_t *object,
    ngx_array_t *events);

static void ngx_http_a2a_item_task(ngx_http_a2a_reader_t *rd,
                                   ngx_http_a2a_span_t   *object,
                                   ngx_array_t           *events);
static void ngx_http_a2a_item_message(ngx_http_a2a_reader_t *rd,
                                      ngx_http_a2a_span_t   *object,
                                      ngx_array_t           *events);
static void ngx_http_a2a_item_status(ngx_http_a2a_reader_t *rd,
                                     ngx_http_a2a_span_t   *object,
                                     ngx_array_t           *events);
static void ngx_http_a2a_item_artifact(ngx_http_a2a_reader_t *rd,
                                       ngx_http_a2a_span_t   *object,
                                       ngx_array_t           *events);


/* by ngx_http_a2a_item_e */
static const struct {
    const char *key;
    void (*read)(ngx_http_a2a_reader_t *rd, ngx_http_a2a_span_t *object,
                 ngx_array_t *events);
} ngx_http_a2a_items[] = {
    { "artifactUpdate", ngx_http_a2a_item_artifact },
    { "statusUpdate", ngx_http_a2a_item_status },
    { "task", ngx_http_a2a_item_task },
    { "message", ngx_http_a2a_item_message },
    { NULL, NULL },
};


ngx_int_t
ngx_http_a2a_wire_item(ngx_pool_t *pool, ngx_str_t *json, ngx_array_t *events,
                       ngx_http_a2a_error_t *err)
{
    ngx_uint_t            before;
    ngx_http_a2a_span_t  *item;
    ngx_http_a2a_scan_t   scan;
    ngx_http_a2a_reader_t rd;

    item = ngx_http_a2a_scan(&scan, pool, json);
    if (item == NULL) {
        return ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_PARSE,
                                  "invalid JSON: %V", &scan.why);
    }

    ngx_http_a2a_reader_init(&rd, pool, NGX_HTTP_A2A_REST_10, err);

    rd.prefix = "";
    rd.service = 1;

    before = events->nelts;

    (void) ngx_http_a2a_read_wrapped(&rd, &item, events);

    ngx_http_a2a_scan_free(&scan);

    if (rd.failed) {
        events->nelts = before;
    }

    return ngx_http_a2a_reader_result(&rd);
}


ngx_uint_t
ngx_http_a2a_read_wrapped(ngx_http_a2a_reader_t *rd, ngx_http_a2a_span_t **item,
                          ngx_array_t *events)
{
    ngx_uint_t           i, type, found;
    ngx_http_a2a_span_t *wrapper = *item, *object;

    type = 0;
    found = 0;

    for (i = 0; ngx_http_a2a_items[i].key; i++) {
        object = ngx_http_a2a_enter(rd, wrapper, ngx_http_a2a_items[i].key,
                                    NGX_HTTP_A2A_JSON_OBJECT);

        if (object && found++ == 0) {
            type = i;
            *item = object;

            ngx_http_a2a_read_item(rd, type, object, events);
        }

        ngx_http_a2a_leave(rd);
    }

    if (found != 1) {
        ngx_http_a2a_refuse(rd, NULL,
                            "an item must have exactly one of task, message, "
                            "statusUpdate and artifactUpdate");
    }

    return type;
}


void
ngx_http_a2a_read_item(ngx_http_a2a_reader_t *rd, ngx_uint_t type,
                       ngx_http_a2a_span_t *object, ngx_array_t *events)
{
    ngx_http_a2a_items[type].read(rd, object, events);
}


static ngx_http_a2a_event_t *
ngx_http_a2a_add_event(ngx_http_a2a_reader_t *rd, ngx_array_t *events,
                       ngx_uint_t type)
{
    ngx_http_a2a_event_t *ev;

    ev = ngx_array_push(events);
    if (ev == NULL) {
        ngx_http_a2a_reader_no_memory(rd);
        return NULL;
    }

    ngx_memzero(ev, sizeof(ngx_http_a2a_event_t));
    ev->type = type;

    return ev;
}


static ngx_http_a2a_event_t *
ngx_http_a2a_read_artifact(ngx_http_a2a_reader_t *rd,
                           ngx_http_a2a_span_t *object, ngx_array_t *events)
{
    ngx_http_a2a_event_t    *ev;
    ngx_http_a2a_artifact_t *a;

    if (!ngx_http_a2a_span_is(object, OBJECT)) {
        ngx_http_a2a_refuse(rd, NULL, "must be an object");
        return NULL;
    }

    ev = ngx_http_a2a_add_event(rd, events, NGX_HTTP_A2A_EVENT_ARTIFACT);
    if (ev == NULL) {
        return NULL;
    }

    a = &ev->artifact;

    ngx_http_a2a_read_id(rd, object, "artifactId", &a->id);
    ngx_http_a2a_read_string(rd, object, "name", &a->name);
    ngx_http_a2a_read_string(rd, object, "description", &a->description);
    ngx_http_a2a_read_metadata(rd, object, &a->metadata);
    ngx_http_a2a_read_json(rd,
                           ngx_http_a2a_read_strings(rd, object, "extensions"),
                           &a->extensions);

    a->parts = ngx_http_a2a_read_parts(rd, object, "parts", &a->nparts);

    return ev;
}


static void
ngx_http_a2a_item_task(ngx_http_a2a_reader_t *rd, ngx_http_a2a_span_t *object,
                       ngx_array_t *events)
{
    size_t                i = 0;
    ngx_http_a2a_span_t  *artifacts, *element;
    ngx_http_a2a_event_t *ev;

    artifacts =
        ngx_http_a2a_enter(rd, object, "artifacts", NGX_HTTP_A2A_JSON_ARRAY);

    ngx_http_a2a_each_element (element, artifacts) {
        ngx_http_a2a_enter_element(rd, i++);

        ev =
            rd->failed ? NULL : ngx_http_a2a_read_artifact(rd, element, events);

        if (ev) {
            ev->last = 1;
        }

        ngx_http_a2a_leave(rd);
    }

    ngx_http_a2a_leave(rd);

    ngx_http_a2a_item_status(rd, object, events);
}


static void
ngx_http_a2a_item_message(ngx_http_a2a_reader_t *rd,
                          ngx_http_a2a_span_t *object, ngx_array_t *events)
{
    ngx_http_a2a_event_t *ev;

    ev = ngx_http_a2a_add_event(rd, events, NGX_HTTP_A2A_EVENT_STATUS);
    if (ev == NULL) {
        return;
    }

    ev->state = NGX_HTTP_A2A_COMPLETED;
    ev->time = ngx_http_a2a_now();
    ev->messages = ngx_http_a2a_read_message(rd, object);
    ev->nmessages = 1;
    ev->bare = 1;
}


static void
ngx_http_a2a_item_status(ngx_http_a2a_reader_t *rd, ngx_http_a2a_span_t *object,
                         ngx_array_t *events)
{
    ngx_http_a2a_span_t  *status, *message;
    ngx_http_a2a_event_t *ev;

    ev = ngx_http_a2a_add_event(rd, events, NGX_HTTP_A2A_EVENT_STATUS);
    if (ev == NULL) {
        return;
    }

    /* not the service's timestamp: lists are ordered by this one */
    ev->time = ngx_http_a2a_now();

    ngx_http_a2a_read_metadata(rd, object, &ev->metadata);

    status = ngx_http_a2a_enter(rd, object, "status", NGX_HTTP_A2A_JSON_OBJECT);

    if (!ngx_http_a2a_read_state(rd, status, "state", &ev->state)) {
        ngx_http_a2a_refuse(rd, "state", "is required");
    }

    message =
        ngx_http_a2a_enter(rd, status, "message", NGX_HTTP_A2A_JSON_OBJECT);

    if (rd->remote ? ngx_http_a2a_span_first_key(message) : message) {
        ev->messages = ngx_http_a2a_read_message(rd, message);
        ev->nmessages = 1;
    }

    ngx_http_a2a_leave(rd);
    ngx_http_a2a_leave(rd);
}


static void
ngx_http_a2a_item_artifact(ngx_http_a2a_reader_t *rd,
                           ngx_http_a2a_span_t *object, ngx_array_t *events)
{
    ngx_uint_t            on;
    ngx_http_a2a_event_t *ev;

    ev = ngx_http_a2a_read_artifact(
        rd,
        ngx_http_a2a_enter(rd, object, "artifact", NGX_HTTP_A2A_JSON_OBJECT),
        events);

    ngx_http_a2a_leave(rd);

    if (ev == NULL) {
        return;
    }

    ev->append = ngx_http_a2a_read_flag(rd, object, "append", &on) && on;
    ev->last = ngx_http_a2a_read_flag(rd, object, "lastChunk", &on) && on;

    ngx_http_a2a_read_metadata(rd, object, &ev->metadata);
}
