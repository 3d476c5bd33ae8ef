# A local gateway is called as if by the client, and by nothing more of the client's.

use strict;
use warnings;

BEGIN { push @INC, 't/lib' }

use Test::Nginx::Socket 'no_plan';
use A2A::Test;

run_tests();

__DATA__

=== TEST 1: the usual proxy lines see the client's host, address and scheme
--- config
    a2a on;
    a2a_gateway /v1;
    location /v1/ {
        proxy_pass http://gateway;
        proxy_set_header Host $host;
        proxy_set_header X-Real-IP $remote_addr;
        proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
        proxy_set_header X-Forwarded-Host $http_host;
        proxy_set_header X-Forwarded-Proto $scheme;
    }
--- request eval
[ (send_text('hi')) x 2 ]
--- more_headers eval
[ 'Host: agent.example:8443', "Host: agent.example:8443\nX-Forwarded-For: 203.0.113.9" ]
--- json eval
answer('echo: hi')
--- gateway eval
[ map { { headers => { host => 'agent.example', 'x-forwarded-host' => 'agent.example:8443',
    'x-real-ip' => '127.0.0.1', 'x-forwarded-proto' => 'http', 'x-forwarded-for' => $_ } } }
  '127.0.0.1', '203.0.113.9, 127.0.0.1' ]


=== TEST 2: the caller's key goes along, and the client's other headers do not
--- request eval
send_text('hi')
--- more_headers
Authorization: Bearer sk-caller
Cookie: session=1
Accept-Encoding: gzip
Range: bytes=0-1
X-Private: 1
--- gateway eval
+{ headers => { authorization => 'Bearer sk-caller',
    map { $_ => absent } qw(cookie accept-encoding range x-private) } }


=== TEST 3: a caller with no key sends none
--- request eval
send_text('hi')
--- gateway eval
+{ headers => { authorization => absent } }


=== TEST 4: key= is only for callers who have none
--- config
    a2a on;
    a2a_require_key off;
    a2a_gateway /v1 key=sk-stored;
    location /v1/ { proxy_pass http://gateway; }
--- request eval
[ (send_text('hi')) x 2 ]
--- more_headers eval
[ '', 'Authorization: Bearer sk-caller' ]
--- gateway eval
[ map { { headers => { authorization => "Bearer $_" } } } qw(sk-stored sk-caller) ]
--- no_error_log
sk-stored


=== TEST 5: auth=key keeps the caller's key here
--- config
    a2a on;
    a2a_require_key off;
    a2a_gateway /v1/ key=sk-stored auth=key;
    location /v1/ { proxy_pass http://gateway; }
--- request eval
send_text('hi')
--- more_headers
Authorization: Bearer sk-caller
--- gateway eval
+{ line => qr{ /v1/chat/completions }, headers => { authorization => 'Bearer sk-stored' } }


=== TEST 6: the gateway may be the site's only location, or an internal one that rewrites
--- config
    a2a_gateway /v1;
    location /whole { a2a on; a2a_namespace whole; }
    location /inner { a2a on; a2a_namespace inner; a2a_gateway /llm; }
    location /llm/ { internal; proxy_pass http://gateway/openai/v1/; }
    location / { proxy_pass http://gateway; }
--- request eval
[ map { post(call('message/send', say_to('hi')), $_) } qw(/whole /inner) ]
--- json eval
answer('echo: hi')
--- gateway eval
[ map { { line => qr{^POST $_/chat/completions } } } qw(/v1 /openai/v1) ]


=== TEST 7: a server that redirects other hosts does not redirect the self-loop
--- config
    if ($host != agent.example) { return 301 https://agent.example$request_uri; }
    a2a on;
    a2a_gateway /v1;
    location /v1/ { proxy_pass http://gateway; }
--- request eval
send_text('hi')
--- more_headers
Host: agent.example
--- json eval
answer('echo: hi')


=== TEST 8: behind a balancer, a redirect to HTTPS by X-Forwarded-Proto lets the self-loop by
--- config
    if ($http_x_forwarded_proto != https) { return 301 https://$host$request_uri; }
    a2a on;
    a2a_gateway /v1;
    location /v1/ { proxy_pass http://gateway; }
--- request eval
send_text('hi')
--- more_headers
X-Forwarded-Proto: https
--- json eval
answer('echo: hi')


=== TEST 9: a redirect is not followed, and an error page is not taken for an answer
--- config
    error_page 500 502 =200 /sorry;
    a2a_require_key off;
    location /moved { a2a on; a2a_namespace moved; a2a_gateway /old; }
    location /paged { a2a on; a2a_namespace paged; a2a_gateway /down; }
    location /old/ { return 307 /v1/chat/completions; }
    location /down/ { return 502; }
    location /v1/ { proxy_pass http://gateway; }
    location = /sorry { return 200 'Sorry'; }
--- request eval
[ map { post(call('message/send', say_to('hi')), $_) } qw(/moved /paged) ]
--- error_code: 500
--- json eval
[ failure(-32603, qr/307/), failure(-32603, qr/^Skill execution failed: /) ]
--- gateway eval
'not called'


=== TEST 10: a gateway path that leads back to the agent ends at once
--- config
    a2a on;
    a2a_gateway /v1;
    location /v1/ { rewrite ^ /a2a last; }
--- request eval
send_text('hi')
--- error_code: 500
--- json eval
failure(-32603, qr/^Skill execution failed: /)
