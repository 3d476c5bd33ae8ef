# Where "a2a on" and "a2a off" apply, and what they leave alone.

use strict;
use warnings;

BEGIN { push @INC, 't/lib' }

use Test::Nginx::Socket 'no_plan';
use A2A::Test;

run_tests();

__DATA__

=== TEST 1: with no directive, no route is claimed
--- config
    location / { return 200 "site $uri"; }
--- request eval
[ 'POST /a2a', 'GET /.well-known/agent.json', 'GET /api/a2a/status' ]
--- response_body eval
[ 'site /a2a', 'site /.well-known/agent.json', 'site /api/a2a/status' ]


=== TEST 2: in a server, every other path is still the site's
--- config
    a2a on;
    a2a_gateway /v1;
    location / { return 200 "site $uri"; }
    location /api/ { return 200 "api $uri"; }
--- request eval
[ map {"GET $_"} qw(/ /a2a.html /a2abc /.well-known/security.txt /api/ /api/a2a-docs /api/users) ]
--- response_body eval
[ (map {"site $_"} qw(/ /a2a.html /a2abc /.well-known/security.txt)),
  map {"api $_"} qw(/api/ /api/a2a-docs /api/users) ]


=== TEST 3: the agent's routes win over a site's broad rules
--- config
    a2a on;
    a2a_gateway /v1;
    location /v1/ { proxy_pass http://gateway; }
    location /api/ { return 404; }
    location ~ /\. { deny all; }
    location ~ \.json$ { return 404; }
    location / { return 404; }
--- request eval
[ send_text('hi'), map {"GET $_"} qw(/api/a2a/status /.well-known/agent.json /.well-known/agent-card.json
    /a2a/.well-known/agent-card.json) ]
--- json eval
[ answer('echo: hi'), { status => 'ok' }, ({ url => qr{/a2a$} }) x 3 ]


=== TEST 4: the server's access rules guard the agent
--- config
    deny all;
    a2a on;
    a2a_gateway /v1;
    location /v1/ { proxy_pass http://gateway; }
--- request eval
[ send_text('hi'), 'GET /api/a2a/tasks' ]
--- error_code: 403
--- gateway eval
'not called'


=== TEST 5: in a location, that path is the endpoint and the server's paths stay free
--- config
    location /agents/one {
        a2a on;
        a2a_gateway /v1;
    }
    location /v1/ { proxy_pass http://gateway; }
    location / { return 200 site; }
--- request eval
[ post(call('message/send', say_to('hi')), '/agents/one'), 'GET /agents/one/.well-known/agent-card.json',
  'GET /agents/one/api/status', 'POST /a2a', 'GET /.well-known/agent.json', 'GET /api/a2a/status' ]
--- json eval
[ answer('echo: hi'), { url => 'http://localhost/agents/one' }, { status => 'ok' }, ({ text => 'site' }) x 3 ]


=== TEST 6: a location may end in a slash, and inherits the server's settings
--- config
    a2a_gateway /v1;
    a2a_default_model inherited;
    location /agent/ { a2a on; }
    location /v1/ { proxy_pass http://gateway; }
--- request eval
post(call('message/send', say_to('hi')), '/agent/')
--- json eval
answer('echo: hi', metadata => { dispatched_model => 'inherited' })


=== TEST 7: two agents on one server do not see each other's tasks
--- config
    a2a_gateway /v1;
    location /one { a2a on; a2a_namespace one; }
    location /two { a2a on; a2a_namespace two; }
    location /v1/ { proxy_pass http://gateway; }
--- request eval
post(call('message/send', say_to('hi')), '/one')
--- then eval
sub {
    my $get = call('tasks/get', { taskId => shift->{result}{task}{id} });

    holds(fetch('/one', $get), { status => 200 }, 'its own agent has it');
    holds(fetch('/two', $get), { status => 404 }, 'the other does not');
}


=== TEST 8: off in a server answers as disabled, and still serves the cards
--- config
    a2a off;
    a2a_gateway /v1;
    location /v1/ { proxy_pass http://gateway; }
--- request eval
[ send_text('hi'), post(call('tasks/get', { taskId => 'x' })), 'GET /api/a2a/status', 'GET /.well-known/agent.json' ]
--- error_code eval
[ 503, 503, 200, 200 ]
--- json eval
[ (failure(-32000, qr/^A2A endpoint is disabled/, id => 1)) x 2,
  { status => 'disabled', online => JSON::PP::false, enabled => JSON::PP::false,
    agent => undef, capabilities => undef, skills => [] },
  { url => 'http://localhost/a2a' } ]
--- gateway eval
'not called'


=== TEST 9: off in a location leaves it alone
--- config
    a2a on;
    a2a_gateway /v1;
    location /docs { a2a off; return 200 docs; }
    location /v1/ { a2a off; proxy_pass http://gateway; }
--- request eval
[ 'GET /docs', send_text('hi') ]
--- json eval
[ { text => 'docs' }, answer('echo: hi') ]


=== TEST 10: a location inside an agent's keeps its own handler
--- config
    location /agent {
        a2a on;
        a2a_gateway /v1;
        location /agent/help { return 200 help; }
    }
--- request
GET /agent/help
--- response_body chomp
help


=== TEST 11: the gateway's location still serves its own clients
--- request eval
post({ model => 'm', messages => [ { content => 'direct' } ] }, '/v1/chat/completions')
--- json eval
+{ choices => [ { message => { content => 'echo: direct' } } ] }
