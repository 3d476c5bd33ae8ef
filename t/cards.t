# The agent cards and the status.

use strict;
use warnings;

BEGIN { push @INC, 't/lib' }

use Test::Nginx::Socket 'no_plan';
use A2A::Test;

run_tests();

__DATA__

=== TEST 1: both cards describe the agent, and may be cached
--- request eval
[ map {"GET /.well-known/$_"} qw(agent.json agent-card.json) ]
--- response_headers_like
Content-Type: application/json.*
Cache-Control: public, max-age=3600
--- json eval
+{ name => qr/./, description => qr/./, version => qr/^\d+\.\d+\.\d+$/, url => 'http://localhost/a2a',
   capabilities => { streaming => JSON::PP::true, pushNotifications => JSON::PP::false },
   skills => [ map { { id => $_, name => qr/./, description => qr/./ } }
       qw(smart-routing quota-management provider-discovery cost-analysis health-report list-capabilities) ] }


=== TEST 2: the older card says how OmniRoute's clients authenticate
--- request
GET /.well-known/agent.json
--- json eval
+{ authentication => { schemes => ['api-key'], apiKeyHeader => 'Authorization' } }


=== TEST 3: the card's URL follows the request's host and port
--- request eval
[ ('GET /.well-known/agent-card.json') x 3 ]
--- more_headers eval
[ map {"Host: $_"} 'agent.example', 'agent.example:8443', '[::1]:8080' ]
--- json eval
[ map { { url => "http://$_/a2a" } } 'agent.example', 'agent.example:8443', '[::1]:8080' ]


=== TEST 4: HEAD has no body
--- request
HEAD /.well-known/agent-card.json
--- response_body eval
''


=== TEST 5: a card is read-only
--- request
POST /.well-known/agent-card.json
{}
--- error_code: 405


=== TEST 6: the status counts tasks, and shows none of their content
--- config
    a2a on;
    a2a_namespace counted;
    a2a_gateway /v1;
    location /v1/ { proxy_pass http://gateway; }
--- request eval
[ 'GET /api/a2a/status', send_text('private'), send_text('private'),
  send_text('private', model => 'broken'), 'GET /api/a2a/status' ]
--- error_code eval
[ 200, 200, 200, 500, 200 ]
--- json eval
[ { tasks => { total => 0, lastTaskAt => undef } }, (undef) x 3,
  { status => 'ok', online => JSON::PP::true, enabled => JSON::PP::true,
    tasks => { total => 3, activeStreams => 0, lastTaskAt => $TIME,
        counts => { submitted => 0, working => 0, completed => 2, failed => 1, cancelled => 0 } },
    agent => { name => qr/./, version => qr/./, url => 'http://localhost/a2a' },
    capabilities => { streaming => JSON::PP::true } } ]
--- then eval
[ (undef) x 4, sub { Test::More::unlike(encode(shift), qr/private/, 'no content') } ]


=== TEST 7: the card and the status are public, with the configured texts
--- config
    a2a on;
    a2a_key ann ann-secret-0123456789;
    a2a_gateway /v1;
    a2a_card {
        name 'The "Ünïcode" <agent>';
        description "Two\nlines";
        version 2.1;
        url https://agent.example/prefix/a2a;
    }
--- request eval
[ 'GET /.well-known/agent-card.json', 'GET /api/a2a/status' ]
--- json eval
my $card = { name => qq(The "\x{dc}n\x{ef}code" <agent>), description => "Two\nlines",
    version => '2.1', url => 'https://agent.example/prefix/a2a' };
[ $card, { agent => $card } ]


=== TEST 8: the card's url takes variables, and is the request's own while they make no URL
--- config
    a2a on;
    a2a_card { url $http_x_forwarded_proto://$http_x_forwarded_host$http_x_forwarded_prefix/; }
--- request eval
[ ('GET /.well-known/agent-card.json') x 4 ]
--- more_headers eval
[ "X-Forwarded-Proto: https\nX-Forwarded-Host: agent.example:8443\nX-Forwarded-Prefix: /a%20b/a2a",
  "X-Forwarded-Proto: https\nX-Forwarded-Host: a\"<b>\@c\nX-Forwarded-Prefix: /\\?(x)",
  'X-Forwarded-Proto: https',
  "X-Forwarded-Proto: javascript\nX-Forwarded-Host: agent.example" ]
--- response_headers eval
[ ('Cache-Control: private, max-age=60') x 4 ]
--- json eval
[ map { { url => $_ } } 'https://agent.example:8443/a%20b/a2a', 'https://a%22%3Cb%3E%40c/%5C%3F%28x%29',
  ('http://localhost/a2a') x 2 ]


=== TEST 9: the catalogue's links have that url too
--- config
    a2a on;
    a2a_card { url https://$host/agents; }
--- request eval
[ 'GET /a2a/skills/list-capabilities/SKILL.md',
  qq(POST /a2a\n{"jsonrpc":"2.0","id":1,"method":"message/send","params":{"skill":"list-capabilities","messages":[{"role":"user","content":"hi"}]}}) ]
--- response_body_like eval
[ (qr{https://localhost/agents/skills/list-capabilities/}) x 2 ]


=== TEST 10: an issuer that clients can discover is declared beside the bearer scheme
--- config
    a2a on;
    a2a_jwt { issuer http://127.0.0.1:1/staff; audience agents; allow scope=chat; }
--- request eval
[ map {"GET /.well-known/agent-card.json$_"} '', '?A2A-Version=1.0' ]
--- json eval
my $oidc = { openIdConnectUrl => 'http://127.0.0.1:1/staff/.well-known/openid-configuration' };
[ { securitySchemes => { bearer => { scheme => 'bearer' }, oidc => { type => 'openIdConnect', %$oidc } },
    security => [ { bearer => [] }, { oidc => ['chat'] } ] },
  { securitySchemes => { oidc => { openIdConnectSecurityScheme => $oidc } },
    securityRequirements => [ { schemes => { bearer => { list => [] } } },
                              { schemes => { oidc => { list => ['chat'] } } } ] } ]
