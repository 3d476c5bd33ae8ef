# a2a_cors: what browsers are told, and which credentials count for a page.

use strict;
use warnings;

BEGIN { push @INC, 't/lib' }

use Test::Nginx::Socket 'no_plan';
use A2A::Test;

our $KEYED = <<'END';
    a2a on;
    a2a_namespace main;
    a2a_mcp on;
    a2a_key app sk-app;
    a2a_gateway /v1;
    a2a_skill chat { prompt Hello; }
    a2a_cors https://app.example HTTPS://Typed.Example:443/, http://localhost:80;
    a2a_cors http://localhost:3000 "http://[0:0:0:0:0:0:0:1]:3000" "http://[::ffff:1.2.3.4]";
    a2a_cors "https://[2001:DB8:0:1:0:0:0:0]" chrome-extension://abcdef;
    location /v1/ { proxy_pass http://gateway; }
    location /other { return 200 other; }
    location /closed { a2a on; a2a_namespace closed; a2a_cors off; }
END

our $GUARDED = <<'END';
    a2a_cors https://app.example;
    location /basic { a2a on; a2a_namespace a; auth_basic agent; auth_basic_user_file /dev/null; }
    location /asked { a2a on; a2a_namespace b; auth_request /no; }
    location /small { a2a on; a2a_namespace c; client_max_body_size 8; }
    location /limited { a2a on; a2a_namespace d; limit_req zone=once; limit_req_status 429; }
    location /if { a2a on; a2a_namespace e; if ($http_x_pass = "") { return 403; } }
    location /except { a2a on; a2a_namespace f; limit_except GET { deny all; } }
    location /paged { a2a on; a2a_namespace g; auth_request /no; error_page 401 /page; }
    location = /no { return 401; }
    location = /page { proxy_pass http://127.0.0.1:$TEST_NGINX_SERVER_PORT/login; }
    location = /login { add_header Access-Control-Allow-Origin *; return 200 "Please log in"; }
END

our $LIMIT = 'limit_req_zone $server_port zone=once:64k rate=1r/m;';

our $IDENTIFIED = <<'END';
    a2a_mcp on;
    a2a_gateway /v1;
    a2a_cors any https://app.example;
    location /verified {
        a2a on;
        a2a_namespace a;
        auth_request /verify;
        auth_request_set $user $verified;
        a2a_identity $user scope=manage;
    }
    location /plain {
        a2a on;
        a2a_namespace b;
        a2a_cors off;
        auth_request /verify;
        auth_request_set $user $verified;
        a2a_identity $user;
    }
    location /mapped { a2a on; a2a_namespace c; a2a_identity $verified; }
    location /placed { a2a on; a2a_namespace d; a2a_identity $remote_addr; }
    location /local { a2a on; a2a_namespace e; }
    location = /verify { if ($verified = "") { return 401; } return 204; }
    location /v1/ { proxy_pass http://gateway; }
END

our $VERIFIER = <<'END';
    map "$http_authorization|$cookie_session" $verified {
        "~^Bearer good\|" ann;
        "~^Basic good\|"  ann;
        "~\|good$"        ann;
    }
END

our @ROUTES = qw(/a2a /a2a/message:stream /a2a/tasks/1 /a2a/mcp /a2a/skills/chat /a2a/healthz
  /.well-known/agent-card.json /a2a/skills/chat/.well-known/agent.json /api/a2a/tasks);

our $PING = { jsonrpc => '2.0', id => 1, method => 'ping' };

sub say_at { return post(call('message/send', say_to('hi')), shift) }

run_tests();

__DATA__

=== TEST 1: a preflight is answered on every route, with no key
--- config eval: $::KEYED
--- request eval
[ map { "OPTIONS $_" } @::ROUTES ]
--- more_headers
Origin: https://app.example
Access-Control-Request-Method: DELETE
Access-Control-Request-Headers: a2a-version,authorization,mcp-param-region
--- error_code: 204
--- response_headers
Access-Control-Allow-Origin: https://app.example
Access-Control-Allow-Credentials: true
Access-Control-Allow-Methods: GET, HEAD, POST, DELETE, OPTIONS
Access-Control-Allow-Headers: a2a-version,authorization,mcp-param-region
Access-Control-Max-Age: 3600
Vary: Origin, Access-Control-Request-Headers


=== TEST 2: replies, streams and refusals can be read, with their headers
--- config eval: $::KEYED
--- request eval
[ send_text('hi'), post(call('message/stream', say_to('hi'))), post($::PING, '/a2a/mcp'),
  'GET /a2a/tasks/1', 'GET /api/a2a/tasks', send_text('hi'), 'PUT /a2a/mcp' ]
--- more_headers eval
[ map { "Origin: https://app.example\nContent-Type: application/json\nAuthorization: Bearer $_" }
  ('sk-app') x 5, ('wrong') x 2 ]
--- error_code eval
[ 200, 200, 200, 404, 403, 401, 405 ]
--- response_headers_like
Access-Control-Allow-Origin: https://app\.example
Access-Control-Allow-Credentials: true
Access-Control-Expose-Headers: WWW-Authenticate, Retry-After, .*A2A-Extensions, .*Mcp-Session-Id.*
Vary: Origin


=== TEST 3: a card varies by origin, also for a client that names none
--- config eval: $::KEYED
--- request eval
[ ('GET /.well-known/agent-card.json') x 2 ]
--- more_headers eval
[ 'Origin: https://app.example', 'X-None: 1' ]
--- response_headers eval
[ map { "Vary: A2A-Version, Origin\n$_" }
  'Access-Control-Allow-Origin: https://app.example', '!Access-Control-Allow-Origin' ]


=== TEST 4: origins match as browsers spell them, however they were typed
--- config eval: $::KEYED
--- request eval
@::ORIGINS = qw(https://typed.example http://localhost http://localhost:3000 http://[::1]:3000
  http://[::ffff:102:304] https://[2001:db8:0:1::] chrome-extension://abcdef);
[ ('GET /api/a2a/status') x @::ORIGINS ]
--- more_headers eval
[ map { "Origin: $_" } @::ORIGINS ]
--- response_headers eval
[ map { "Access-Control-Allow-Origin: $_" } @::ORIGINS ]


=== TEST 5: no other origin is admitted, and the log names it
--- config eval: $::KEYED
--- request eval
[ ('OPTIONS /a2a') x 6 ]
--- more_headers eval
[ map { "Origin: $_\nAccess-Control-Request-Method: POST" } qw(null http://app.example
  https://app.example:8443 https://app.example.net https://sub.app.example https://app.exampl) ]
--- error_code: 204
--- response_headers
!Access-Control-Allow-Origin
!Access-Control-Allow-Credentials
--- error_log
a2a_cors does not admit the origin


=== TEST 6: other locations, and an agent with "off", are left alone
--- config eval: $::KEYED
--- request eval
[ 'GET /other', 'GET /nowhere', 'GET /closed/api/status' ]
--- more_headers
Origin: https://app.example
--- error_code eval
[ 200, 404, 200 ]
--- response_headers
!Access-Control-Allow-Origin
!Vary


=== TEST 7: MCP refuses an origin that is not admitted, whatever its key
--- config eval: $::KEYED
--- request eval
post($::PING, '/a2a/mcp')
--- more_headers
Origin: https://elsewhere.example
Content-Type: application/json
Authorization: Bearer sk-app
--- error_code: 403


=== TEST 8: a preflight passes nginx's own rules, and uses up no limit
--- http_config eval: $::LIMIT
--- config eval: $::GUARDED
--- request eval
[ map { "OPTIONS /$_" } qw(basic asked limited limited if except paged) ]
--- more_headers
Origin: https://app.example
Access-Control-Request-Method: POST
--- error_code: 204
--- response_headers
Access-Control-Allow-Origin: https://app.example


=== TEST 9: nothing else passes them, and their refusals can be read
--- http_config eval: $::LIMIT
--- config eval: $::GUARDED
--- request eval
[ 'OPTIONS /basic', 'GET /limited/api/status', map { ::say_at("/$_") } qw(basic asked small limited if except paged) ]
--- more_headers
Origin: https://app.example
Content-Type: application/json
--- error_code eval
[ 401, 200, 401, 401, 413, 429, 403, 403, 401 ]
--- response_headers_like
Access-Control-Allow-Origin: https://app\.example
Access-Control-Expose-Headers: WWW-Authenticate, Retry-After, .*


=== TEST 10: nor does the preflight of an origin that is not admitted
--- http_config eval: $::LIMIT
--- config eval: $::GUARDED
--- request
OPTIONS /basic
--- more_headers
Origin: https://elsewhere.example
Access-Control-Request-Method: POST
--- error_code: 401
--- response_headers
!Access-Control-Allow-Origin


=== TEST 11: "any" allows no credentials, and "null" is no origin
--- http_config eval: $::VERIFIER
--- config eval: $::IDENTIFIED
--- request eval
[ ('OPTIONS /verified') x 3 ]
--- more_headers eval
[ map { "Origin: $_\nAccess-Control-Request-Method: POST" } qw(https://app.example https://elsewhere.example null) ]
--- error_code eval
[ 204, 204, 401 ]
--- response_headers eval
[ "Access-Control-Allow-Origin: https://app.example\nAccess-Control-Allow-Credentials: true",
  "Access-Control-Allow-Origin: *\n!Access-Control-Allow-Credentials",
  "!Access-Control-Allow-Origin" ]


=== TEST 12: what a browser has by itself counts for a named origin
--- http_config eval: $::VERIFIER
--- config eval: $::IDENTIFIED
--- request eval
[ ::say_at('/verified'), ::say_at('/placed'), post($::PING, '/verified/mcp'),
  'GET /verified/api/tasks', 'GET /local/api/tasks', 'POST /local/api/tasks/1/cancel' ]
--- more_headers
Origin: https://app.example
Sec-Fetch-Site: cross-site
Content-Type: application/json
Cookie: session=good
--- error_code eval
[ (200) x 5, 404 ]


=== TEST 13: and for no other, which under "any" could read the reply too
--- http_config eval: $::VERIFIER
--- config eval: $::IDENTIFIED
--- request eval
[ ::say_at('/verified'), ::say_at('/placed'), post($::PING, '/verified/mcp'),
  'GET /verified/api/tasks', 'GET /local/api/tasks', 'POST /local/api/tasks/1/cancel' ]
--- more_headers
Origin: https://elsewhere.example
Sec-Fetch-Site: cross-site
Content-Type: application/json
Cookie: session=good
--- error_code eval
[ (403) x 4, 401, 401 ]
--- gateway eval: 'not called'


=== TEST 14: a link from another site still opens
--- http_config eval: $::VERIFIER
--- config eval: $::IDENTIFIED
--- request eval
[ 'GET /verified/api/tasks', 'GET /local/api/tasks' ]
--- more_headers
Sec-Fetch-Site: cross-site
Cookie: session=good
--- response_headers
!Access-Control-Allow-Origin


=== TEST 15: a token that nginx verifies is no forgery, with or without a2a_cors
--- http_config eval: $::VERIFIER
--- config eval: $::IDENTIFIED
--- request eval
[ (map { ::say_at("/$_") } qw(verified plain mapped)), post($::PING, '/verified/mcp'), 'GET /verified/api/tasks' ]
--- more_headers
Origin: https://elsewhere.example
Sec-Fetch-Site: cross-site
Content-Type: application/json
Authorization: Bearer good
--- json eval
[ (answer(qr/./)) x 3, { result => {} }, { offset => 0 } ]


=== TEST 16: a made-up token vouches for no cookie, address or local user, and a password is none
--- http_config eval: $::VERIFIER
--- config eval: $::IDENTIFIED
--- request eval
[ (map { ::say_at("/$_") } qw(verified plain placed)), 'GET /local/api/tasks', ::say_at('/verified') ]
--- more_headers eval
[ map { "Origin: https://elsewhere.example\nContent-Type: application/json\nAuthorization: $_" }
  ("Bearer made-up\nCookie: session=good") x 2, ('Bearer made-up') x 2, 'Basic good' ]
--- error_code eval
[ 403, 403, 403, 401, 403 ]
--- gateway eval: 'not called'
