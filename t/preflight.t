# A browser's preflight may ask for every header that the protocol uses.

use strict;
use warnings;

BEGIN { push @INC, 't/lib' }

use Test::Nginx::Socket 'no_plan';
use A2A::Test;

run_tests();

__DATA__

=== TEST 1: on the endpoint, its HTTP+JSON routes and the card, with no key
--- config
    a2a on;
    a2a_key app sk-app;
    a2a_gateway http://127.0.0.1:9/v1;
--- request eval
[ map { "OPTIONS $_" } qw(/a2a /a2a/message:send /a2a/tasks/1:subscribe /.well-known/agent-card.json) ]
--- more_headers
Origin: https://app.example
Access-Control-Request-Method: POST
Access-Control-Request-Headers: a2a-extensions,a2a-version,idempotency-key,last-event-id,traceparent
--- error_code: 204
--- response_headers
Access-Control-Allow-Headers: Content-Type, Authorization, A2A-Version, A2A-Extensions, X-A2A-Extensions, Idempotency-Key, Last-Event-ID, traceparent, tracestate
