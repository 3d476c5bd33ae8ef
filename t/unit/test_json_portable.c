
/* The same tests, on the loops for processors that have no SSE2. */

#define NGX_HTTP_A2A_NO_SSE2 1

/* NOLINTBEGIN(bugprone-suspicious-include) */
#include "base/ngx_http_a2a_json_write.c"
#include "base/ngx_http_a2a_scan.c"
#include "test_json.c"
/* NOLINTEND(bugprone-suspicious-include) */
