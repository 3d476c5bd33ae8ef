
/* The answer of a skill that has an "output_schema". */

#include "base/ngx_http_a2a_schema.h"
#include "skill/llm/ngx_http_a2a_llm.h"


ngx_int_t
ngx_http_a2a_llm_output(ngx_http_a2a_run_t *run, ngx_str_t *schema,
                        ngx_str_t answer, ngx_http_a2a_error_t *err)
{
    ngx_int_t            rc;
    ngx_http_a2a_scan_t  scan, schema_scan;
    ngx_http_a2a_span_t *value, *shape;
    ngx_http_a2a_part_t  part;
    ngx_http_a2a_event_t ev;

    ngx_http_a2a_chat_unfence(&answer);

    value = ngx_http_a2a_scan(&scan, run->pool, &answer);

    if (value == NULL) {
        (void) ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_PARAMS,
                                  "it is not JSON: %V", &scan.why);

        return scan.no_memory ? NGX_ERROR : NGX_DECLINED;
    }

    ngx_memzero(&part, sizeof(ngx_http_a2a_part_t));
    ngx_memzero(&ev, sizeof(ngx_http_a2a_event_t));

    shape = ngx_http_a2a_scan(&schema_scan, run->pool, schema);

    rc = shape == NULL ? NGX_ERROR
         : ngx_http_a2a_schema_check(shape, value, err) != NGX_OK
             ? NGX_DECLINED
             : ngx_http_a2a_span_json(run->pool, value, &part.value);

    ngx_http_a2a_scan_free(&schema_scan);
    ngx_http_a2a_scan_free(&scan);

    if (rc == NGX_OK) {
        part.kind = NGX_HTTP_A2A_PART_DATA;

        ev.type = NGX_HTTP_A2A_EVENT_ARTIFACT;
        ev.artifact.parts = &part;
        ev.artifact.nparts = 1;
        ev.last = 1;

        ngx_http_a2a_run_emit(run, &ev);
    }

    return rc;
}
