/* Checking a value's shape against a JSON Schema. */

#include "unit.h"
#include "base/ngx_http_a2a_schema.h"


/* the texts have ' for ", to be readable */

static ngx_str_t
quoted(const char *text)
{
    size_t    i;
    ngx_str_t s = unit_str(text);

    for (i = 0; i < s.len; i++) {
        s.data[i] = (s.data[i] == '\'') ? '"' : s.data[i];
    }

    return s;
}


/* "why" is empty for a value that passes */

static void
check(const char *schema, const char *value, const char *why)
{
    ngx_int_t            rc;
    ngx_str_t            got, want = quoted(why);
    ngx_str_t            texts[2] = { quoted(schema), quoted(value) };
    ngx_http_a2a_scan_t  scans[2];
    ngx_http_a2a_span_t *s, *v;
    ngx_http_a2a_error_t err = { 0 };

    s = ngx_http_a2a_scan(&scans[0], NULL, &texts[0]);
    v = ngx_http_a2a_scan(&scans[1], NULL, &texts[1]);
    CHECK(s && v);

    rc = ngx_http_a2a_schema_check(s, v, &err);

    ngx_http_a2a_scan_free(&scans[0]);
    ngx_http_a2a_scan_free(&scans[1]);

    got = (ngx_str_t){ err.len, err.text };

    if (rc != (want.len ? NGX_ERROR : NGX_OK) || got.len != want.len
        || ngx_memcmp(got.data, want.data, got.len) != 0)
    {
        FAIL("%s against %s gives \"%V\"", value, schema, &got);
    }
}


static const char *
repeated(const char *start, const char *piece, ngx_uint_t n, const char *end)
{
    ngx_http_a2a_buf_t b;

    ngx_http_a2a_buf_init(&b, unit_pool, 1024, 1 << 24);
    ngx_http_a2a_buf_add(&b, start, ngx_strlen(start));

    while (n--) {
        ngx_http_a2a_buf_add(&b, piece, ngx_strlen(piece));
    }

    ngx_http_a2a_buf_add(&b, end, ngx_strlen(end) + 1);
    CHECK(!b.failed);

    return (char *) b.str.data;
}


TEST(types)
{
    check("{'type':'integer'}", "1.0", "");
    check("{'type':'integer'}", "-1e400", "");
    check("{'type':'integer'}", "1.5", "the value must be of type 'integer'");
    check("{'type':'number'}", "1", "");
    check("{'type':'number'}", "'1'", "the value must be of type 'number'");
    check("{'type':'boolean'}", "false", "");
    check("{'type':'boolean'}", "true", "");
    check("{'type':['array','null']}", "null", "");
    check("{'type':['array','null']}", "{}",
          "the value must be of type ['array','null']");
    check("true", "1", "");
    check("false", "1", "the value is not allowed");
}


TEST(enum_and_const_compare_values_and_not_texts)
{
    const char *schema = "{'const':{'a':[1,'é'],'b':null}}";
    const char *why = "the value must be {'a':[1,'é'],'b':null}";

    check(schema, "{'b':0, 'a':[1.0,'\\u00e9'], 'b':null}", "");
    check(schema, "{'a':[1,'é'],'c':null}", why);
    check(schema, "{'a':[1,'é'],'b':null,'c':1}", why);
    check(schema, "{'a':[1,'é',2],'b':null}", why);
    check(schema, "{'a':[1],'b':null}", why);
    check("{'const':null}", "0", "the value must be null");
    check("{'enum':['a',false]}", "false", "");
    check("{'enum':['a',false]}", "'b'",
          "the value must be one of ['a',false]");
}


TEST(members)
{
    const char *schema = "{'required':['a'],'additionalProperties':false,"
                         "'properties':{'a':{'type':'null'},'b':true}}";

    check(schema, "{'a':1,'b':2,'a':null}", "");
    check(schema, "{'a':null,'b':2,'a':1}", "/a must be of type 'null'");
    check(schema, "{'b':2}", "the value must have the member 'a'");
    check(schema, "{'a':null,'~/\\n':2}", "/~0~1  is not allowed");
    check(schema, "[]", "");
}


TEST(elements)
{
    check("{'items':{'items':{'type':'string'}}}", "[[],['a','b',3]]",
          "/1/2 must be of type 'string'");
    check("{'prefixItems':[{'const':1}],'items':{'const':2}}", "[1,2,2]", "");
    check("{'prefixItems':[{'const':1}],'items':false}", "[1,2]",
          "/1 is not allowed");
    check("{'items':[true,{'const':1}]}", "[0,2]", "/1 must be 1");
    check("{'items':[true],'additionalItems':false}", "[0,2]",
          "/1 is not allowed");
}


TEST(alternatives)
{
    const char *optional = "{'anyOf':[{'type':'object','required':['a']},"
                           "{'type':'null'}]}";

    check(optional, "null", "");
    check(optional, "{}", "the value must have the member 'a'");
    check(optional, "1", "the value fits none of its alternatives");
    check("{'oneOf':[{'const':1},{'const':2}]}", "3",
          "the value fits none of its alternatives");
    check("{'allOf':[{'type':'number'},{'const':2}]}", "3",
          "the value must be 2");
}


TEST(references)
{
    check("{'type':'array','items':{'$ref':'#'}}", "[[[]],[1]]",
          "/1/0 must be of type 'array'");
    check("{'$ref':'#/$defs/a~1%25~0/1','$defs':{'a/%~':[true,false]}}", "1",
          "the value is not allowed");
    check("{'$ref':'#/$defs/a','$defs':{'a':{}},'const':2}", "1",
          "the value must be 2");
    check("{'$schema':'http://json-schema.org/draft-07/schema#',"
          "'$ref':'#/$defs/a','$defs':{'a':{}},'const':2}",
          "1", "");
}


TEST(what_cannot_be_judged_passes)
{
    check("{'patternProperties':{'^x':{}},'additionalProperties':false}",
          "{'x1':1}", "");
    check("{'oneOf':[{'minimum':5},{'maximum':2}]}", "1", "");
    check("{'type':'string','nullable':true}", "null", "");
    check("{'type':'any','required':true,'enum':1,'anyOf':[]}", "{}", "");
    check("{'$ref':'other.json#/a','a':false}", "1", "");
    check("{'$ref':'#a','a':false}", "1", "");
    check("{'$ref':'#/b/7','b':[false]}", "1", "");

    /* this "#" is the inner schema */

    check("{'a':false,'items':{'$id':'x','a':true,'$ref':'#/a'}}", "[1]", "");
    check("{'a':false,'$ref':'#/b/c','b':{'$id':'x','a':true,"
          "'c':{'$ref':'#/a'}}}",
          "1", "");
}


TEST(work_and_depth_are_bounded)
{
    check("{'$ref':'#'}", "1", "");
    check("{'allOf':[{'$ref':'#'},{'$ref':'#'}]}", "1", "");

    /* each level would double the work */

    check("{'anyOf':[{'items':{'$ref':'#'},'allOf':[false]},"
          "{'items':{'$ref':'#'}}]}",
          repeated(repeated("", "[", 100, ""), "]", 100, ""), "");

    check(repeated("{'items':{'enum':[", "0,", 100000, "1]}}"),
          repeated("[", "1,", 100000, "1]"), "");
}


TEST(a_long_answer_is_checked_to_its_end)
{
    check("{'items':{'type':'object','required':['a','b'],'properties':"
          "{'a':{'type':'integer'},'b':{'enum':['x','y']}}}}",
          repeated("[", "{'a':1,'b':'y'},", 20000, "{'a':1}]"),
          "/20000 must have the member 'b'");
}


TEST(a_long_message_is_cut_between_characters)
{
    check("{'additionalProperties':false}", repeated("{'x", "é", 200, "':1}"),
          repeated("/x", "é", 52, "... is not allowed"));
}
