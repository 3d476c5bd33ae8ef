# OmniRoute's table of errors, and bad input: a clear refusal that starts nothing.

use strict;
use warnings;

BEGIN { push @INC, 't/lib' }

use Test::Nginx::Socket 'no_plan';
use A2A::Test;

run_tests();

__DATA__

=== TEST 1: broken JSON
--- request eval
[ map { post($_) } '{', '{"jsonrpc":"2.0",}', "{'id':1}", '{"id":1} trailing', 'hello', '{"id":"\ud800"',
    qq({"id":"\xff\xfe"}), qq({"id":"a\tb"}) ]
--- json eval
failure(-32700, qr/^Parse error: invalid JSON/, id => undef)


=== TEST 2: no body
--- request
POST /a2a
--- more_headers
Content-Length: 0
--- json eval
failure(-32700, qr/^Parse error: invalid JSON/, id => undef)


=== TEST 3: JSON that is not a request, batches included
--- request eval
[ map { post($_) } 'null', 'true', '7', '"text"', '{}', '[]', encode([ call('message/send', say_to('hi')) ]) ]
--- json eval
failure(-32600, qr/^Invalid request: missing jsonrpc or method/, id => undef)
--- gateway eval
'not called'


=== TEST 4: a bad envelope around OmniRoute's parameters is a 400, and keeps an id of 0
--- request eval
[ map { post({ id => 0, params => say_to('hi'), %$_ }) }
    { method => 'message/send' }, { jsonrpc => '1.0', method => 'message/send' },
    { jsonrpc => 2, method => 'message/send' }, { jsonrpc => '2.0' }, { jsonrpc => '2.0', method => 5 } ]
--- error_code: 400
--- json eval
failure(-32600, 'Invalid request: missing jsonrpc or method', id => 0)
--- gateway eval
'not called'


=== TEST 5: an unknown method is a 404 only where the request is surely OmniRoute's
--- request eval
[ post(call('tasks/create', say_to('hi'))), post(call('tasks/create')) ]
--- error_code eval
[ 404, 200 ]
--- json eval
failure(-32601, 'Method not found: tasks/create', id => 1)


=== TEST 6: an unknown skill, as plain JSON also for a stream
--- request eval
[ map { post(call($_, say_to('hi', skill => 'constructor'))) } qw(message/send message/stream) ]
--- error_code: 404
--- json eval
failure(-32601, 'Unknown skill: constructor', id => 1)


=== TEST 7: no usable message
--- request eval
[ map { post(call('message/send', $_)) }
    {}, { messages => [] }, { messages => [ { role => 'user', content => '' } ] },
    { messages => [ {} ] }, { message => { parts => [ ' ' ] } }, { skill => 'smart-routing' } ]
--- json eval
failure(-32602, 'Invalid params: provide `messages[]` or `message.content`', id => 1)
--- gateway eval
'not called'


=== TEST 8: a wrong type is named by its field
--- request eval
[ map { post(call('message/send', $_)) }
    { messages => 'hi' }, { messages => [5] }, { messages => [ { content => 'a' }, { content => 5 } ] },
    { messages => [ { role => [], content => 'hi' } ] }, say_to('hi', skill => 5),
    say_to('hi', metadata => 'x'), { message => { parts => 'hi' } }, 'text' ]
--- json eval
[ map { failure(-32602, qr/^Invalid params: .*\Q$_\E/) }
    qw(messages messages[0] messages[1].content messages[0].role skill metadata message.parts params) ]
--- gateway eval
'not called'


=== TEST 9: no task id
--- request eval
[ map { post(call($_)) } qw(tasks/get tasks/cancel) ]
--- json eval
failure(-32602, 'Invalid params: taskId required')


=== TEST 10: a task id that is not a string
--- request eval
[ map { post(call('tasks/get', { taskId => $_ })) } {}, [], JSON::PP::true ]
--- json eval
failure(-32602, qr/^Invalid params: .*taskId/)


=== TEST 11: an unknown task: OmniRoute's errors by taskId, the standard's by id
--- request eval
[ map { my $key = $_; map { post(call($_, { $key => qq(no "such"\ntask) })) } qw(tasks/get tasks/cancel) }
    qw(taskId id) ]
--- error_code eval
[ 404, 500, 200, 200 ]
--- json eval
[ failure(-32601, qq(Task not found: no "such"\ntask)), failure(-32603, qq(Task no "such"\ntask not found)),
  (failure(-32001, qr/not found/)) x 2 ]


=== TEST 12: nesting past the limit is refused by name
--- request eval
[ map { post('{"jsonrpc":"2.0","id":1,"method":"message/send","params":{"messages":[{"content":"hi"}],'
    . '"metadata":{"x":' . '[' x $_ . ']' x $_ . '}}}') } 130, 100_000 ]
--- json eval
+{ error => { code => -32700, data => { detail => qr/nested deeper than 128 levels/ } } }
--- gateway eval
'not called'


=== TEST 13: other HTTP methods
--- request eval
[ map {"$_ /a2a"} qw(GET PUT DELETE) ]
--- error_code: 405
--- response_headers
Allow: POST, OPTIONS


=== TEST 14: OPTIONS lists the methods and admits no origin
--- request
OPTIONS /a2a
--- more_headers
Origin: https://elsewhere.example
--- error_code: 204
--- response_headers
Allow: POST, OPTIONS
Access-Control-Allow-Methods: POST, OPTIONS
!Access-Control-Allow-Origin


=== TEST 15: a form posted by another site's page starts nothing
--- request eval
[ (send_text('hi')) x 2 ]
--- more_headers eval
[ map {"Origin: https://elsewhere.example\nContent-Type: $_"} 'text/plain', 'application/x-www-form-urlencoded' ]
--- error_code: 200
--- json eval
failure(-32005, qr/application\/json/)
--- gateway eval
'not called'


=== TEST 16: none of the requests above made a task
--- request
GET /api/a2a/status
--- json eval
+{ tasks => { total => 0 } }


=== TEST 17: client_max_body_size bounds a request
--- config
    location /a2a {
        a2a on;
        a2a_gateway /v1;
        client_max_body_size 1k;
    }
    location /v1/ { proxy_pass http://gateway; }
--- request eval
send_text('x' x 2000)
--- error_code: 413
--- gateway eval
'not called'
