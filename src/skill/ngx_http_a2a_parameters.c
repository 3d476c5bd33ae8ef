
#include "base/ngx_http_a2a_json.h"
#include "skill/service/ngx_http_a2a_service.h"
#include "skill/ngx_http_a2a_parameters.h"


void
ngx_http_a2a_skill_parameters(ngx_http_a2a_buf_t *b, const char *key,
                              ngx_http_a2a_skill_t *skill)
{
    static ngx_str_t message = ngx_string(ngx_http_a2a_message_schema(""));

    if (skill->body != NGX_HTTP_A2A_BODY_DATA) {
        ngx_http_a2a_json_raw(b, key, &message);

    } else if (skill->schema.len) {
        ngx_http_a2a_json_raw(b, key, &skill->schema);

    } else {
        ngx_http_a2a_placeholders_schema(b, key, &skill->target->path);
    }
}
