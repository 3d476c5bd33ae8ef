
/*
 * What MCP's client and server share: its revisions, names and error codes, the
 * form of its headers' values, and its content as parts.
 */


#ifndef _NGX_HTTP_A2A_MCP_H_INCLUDED_
#define _NGX_HTTP_A2A_MCP_H_INCLUDED_


#include "base/ngx_http_a2a_json.h"
#include "base/ngx_http_a2a_model.h"


/* in the order of their dates; all but the last begin with a handshake */
typedef enum {
    NGX_HTTP_A2A_MCP_UNKNOWN = 0,
    NGX_HTTP_A2A_MCP_2024_11_05, /* had another transport, but is still named */
    NGX_HTTP_A2A_MCP_2025_03_26,
    NGX_HTTP_A2A_MCP_2025_06_18,
    NGX_HTTP_A2A_MCP_2025_11_25,
    NGX_HTTP_A2A_MCP_2026_07_28,
    NGX_HTTP_A2A_MCP_REVISIONS
} ngx_http_a2a_mcp_revision_e;

/* the newest of each kind */
#define NGX_HTTP_A2A_MCP_LEGACY NGX_HTTP_A2A_MCP_2025_11_25
#define NGX_HTTP_A2A_MCP_MODERN NGX_HTTP_A2A_MCP_2026_07_28


/* members of "_meta" in the modern revision */
#define NGX_HTTP_A2A_MCP_META         "io.modelcontextprotocol/"
#define NGX_HTTP_A2A_MCP_META_VERSION NGX_HTTP_A2A_MCP_META "protocolVersion"
#define NGX_HTTP_A2A_MCP_META_CLIENT  NGX_HTTP_A2A_MCP_META "clientInfo"
#define NGX_HTTP_A2A_MCP_META_SERVER  NGX_HTTP_A2A_MCP_META "serverInfo"
#define NGX_HTTP_A2A_MCP_META_CAPABILITIES                                     \
    NGX_HTTP_A2A_MCP_META "clientCapabilities"


/* JSON-RPC's error codes, and those of the modern revision */
#define NGX_HTTP_A2A_MCP_ERR_PARSE      (-32700)
#define NGX_HTTP_A2A_MCP_ERR_REQUEST    (-32600)
#define NGX_HTTP_A2A_MCP_ERR_METHOD     (-32601)
#define NGX_HTTP_A2A_MCP_ERR_PARAMS     (-32602)
#define NGX_HTTP_A2A_MCP_ERR_INTERNAL   (-32603)
#define NGX_HTTP_A2A_MCP_ERR_HEADER     (-32020) /* missing, or unlike the body */
#define NGX_HTTP_A2A_MCP_ERR_CAPABILITY (-32021)
#define NGX_HTTP_A2A_MCP_ERR_VERSION    (-32022)


/* whether the member is a string; "s" gets that, or is left empty */
#define ngx_http_a2a_mcp_text(object, key, s)                                  \
    ngx_http_a2a_span_text(ngx_http_a2a_span_get(object, key), s)


/* "2025-11-25" and so on; empty for an unknown one */
extern ngx_str_t ngx_http_a2a_mcp_revisions[NGX_HTTP_A2A_MCP_REVISIONS];

ngx_uint_t ngx_http_a2a_mcp_revision(const ngx_str_t *date);


/*
 * The values of Mcp-Name and Mcp-Param-*, which are "=?base64?...?=" if a
 * header cannot hold them.  The result is the argument or is in the pool.
 * Decoding gives NGX_DECLINED for a value that no client may send.
 */
ngx_int_t ngx_http_a2a_mcp_header_encode(ngx_pool_t      *pool,
                                         const ngx_str_t *text,
                                         ngx_str_t       *value);
ngx_int_t ngx_http_a2a_mcp_header_decode(ngx_pool_t      *pool,
                                         const ngx_str_t *value,
                                         ngx_str_t       *text);


typedef struct ngx_http_a2a_mcp_params_s ngx_http_a2a_mcp_params_t;

struct ngx_http_a2a_mcp_params_s {
    /*
     * For each property that has "x-mcp-header", with the header's name after
     * "Mcp-Param-" and the argument as text, not yet encoded.  That is NULL if
     * there must be no header.  Without a handler the schema is only checked.
     */
    ngx_int_t (*handler)(ngx_http_a2a_mcp_params_t *params, ngx_str_t *name,
                         ngx_str_t *text);
    void *data;

    const char *why; /* words that can follow "x-mcp-header" */
};

/* NGX_DECLINED with "why" if the schema breaks a rule; or the handler's code */
ngx_int_t ngx_http_a2a_mcp_params(ngx_http_a2a_mcp_params_t *params,
                                  ngx_http_a2a_span_t       *schema,
                                  ngx_http_a2a_span_t       *arguments);

/*
 * the same for compact JSON, and a schema that may be empty; NGX_ABORT: no
 * memory
 */
ngx_int_t ngx_http_a2a_mcp_params_of_json(ngx_http_a2a_mcp_params_t *params,
                                          ngx_str_t                 *schema,
                                          ngx_str_t                 *arguments);


/*
 * Gives the artifact the parts of a tool's result: its "content", and its
 * "structuredContent" as data, without whichever of the two only repeats the
 * other.  A resource's URI is its part's file name, and a block that is unknown
 * or malformed is kept as data.  A note stands for the blocks past a limit.
 * The parts point into the spans' strings and the pool, and there may be none.
 * It fails only for lack of memory.
 */
ngx_int_t ngx_http_a2a_mcp_read_content(ngx_pool_t              *pool,
                                        ngx_http_a2a_span_t     *result,
                                        ngx_http_a2a_artifact_t *artifact);

/* writes "[key]" where parts quote the key, other than in a file's bytes */
ngx_int_t ngx_http_a2a_mcp_hide_key(ngx_pool_t *pool, ngx_http_a2a_part_t *part,
                                    ngx_uint_t n, const ngx_str_t *key);

/* one element of "content", of a type that the revision has; data is text */
void ngx_http_a2a_mcp_write_content(ngx_http_a2a_buf_t  *b,
                                    ngx_http_a2a_part_t *part,
                                    ngx_uint_t           revision);


#endif /* _NGX_HTTP_A2A_MCP_H_INCLUDED_ */
