
/*
 * Whether a JSON value has the shape that a JSON Schema gives.
 *
 * The keywords that count are type, enum, const, required, properties,
 * additionalProperties, items, prefixItems, additionalItems, allOf, anyOf,
 * oneOf (taken as anyOf) and a $ref that is a JSON Pointer into the schema.
 *
 * A valid value is never refused.  So whatever cannot be judged passes: other
 * keywords, malformed ones, and all that lies past the limits on work and
 * depth.
 */

#ifndef _NGX_HTTP_A2A_SCHEMA_H_INCLUDED_
#define _NGX_HTTP_A2A_SCHEMA_H_INCLUDED_


#include "base/ngx_http_a2a_error.h"
#include "base/ngx_http_a2a_span.h"


/*
 * Returns NGX_OK, or NGX_ERROR with the first mismatch in "err", such as
 * '/items/0/price must be of type "number"'.  It allocates nothing.
 */
ngx_int_t ngx_http_a2a_schema_check(ngx_http_a2a_span_t  *schema,
                                    ngx_http_a2a_span_t  *value,
                                    ngx_http_a2a_error_t *err);


#endif /* _NGX_HTTP_A2A_SCHEMA_H_INCLUDED_ */
