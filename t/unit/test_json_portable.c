
/* The same tests, for machines without SSE2 or integers of 128 bits. */

#define NGX_HTTP_A2A_NO_SSE2   1
#define NGX_HTTP_A2A_NO_INT128 1

/* NOLINTBEGIN(bugprone-suspicious-include) */
#include "base/ngx_http_a2a_json_write.c"
#include "base/ngx_http_a2a_real.c"
#include "base/ngx_http_a2a_scan.c"
#include "test_digest.c"
#include "test_json.c"
#include "test_real.c"
/* NOLINTEND(bugprone-suspicious-include) */
