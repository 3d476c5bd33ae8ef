# tasks/get and tasks/cancel in OmniRoute's dialect, and who may use them.

use strict;
use warnings;

BEGIN { push @INC, 't/lib' }

use Test::Nginx::Socket 'no_plan';
use A2A::Test;

run_tests();

__DATA__

=== TEST 1: a stored task has its input, artifacts and event log
--- request eval
send_text('2+2?', model => 'm', note => { deep => [ 1, 19.99, undef ] })
--- then eval
sub {
    my $id       = shift->{result}{task}{id};
    my $metadata = { model => 'm', note => { deep => [ 1, 19.99, undef ] } };

    holds(rpc('tasks/get', { $_ => $id }), { status => 200, result => { task => {
        id        => $id,
        skill     => 'smart-routing',
        state     => 'completed',
        input     => { skill => 'smart-routing', metadata => $metadata,
                       messages => [ { role => 'user', content => '2+2?' } ] },
        artifacts => [ { type => 'text', content => 'echo: 2+2?' } ],
        events    => [ map { { state => $_, timestamp => $TIME } } qw(submitted working completed) ],
        metadata  => $metadata,
        map { $_ => $TIME } qw(createdAt updatedAt expiresAt),
    } } }, "get by $_") for qw(taskId id);
}


=== TEST 2: a finished task cannot be cancelled, and stays as it was
--- request eval
send_text('hi')
--- then eval
sub {
    my $task = { taskId => shift->{result}{task}{id} };

    holds(rpc('tasks/cancel', $task),
        failure(-32603, "Invalid transition: completed \x{2192} cancelled", status => 500), 'cancel');
    holds(rpc('tasks/get', $task), { result => { task => { state => 'completed' } } }, 'get');
}


=== TEST 3: a running task is cancelled once
--- config
    a2a on;
    a2a_gateway /v1;
    location /v1/ { proxy_pass http://unanswered; }
--- request eval
post(call('SendMessage', {
    message       => { messageId => 'm1', role => 'ROLE_USER', parts => [ { text => 'hi' } ] },
    configuration => { returnImmediately => JSON::PP::true } }))
--- then eval
sub {
    my $id = shift->{result}{task}{id};

    holds(rpc('tasks/cancel', { taskId => $id }),
        { status => 200, result => { task => { id => $id, state => 'cancelled' } } }, 'cancel');
    holds(rpc('tasks/get', { taskId => $id })->{result}{task}{events}[-1],
        { state => 'cancelled', message => 'Cancelled by client' }, 'the last event');
    holds(rpc('tasks/cancel', { taskId => $id }),
        failure(-32603, "Invalid transition: cancelled \x{2192} cancelled"), 'cancel again');
}


=== TEST 4: a task that outlives its TTL fails
--- config
    a2a on;
    a2a_gateway /v1;
    a2a_task_ttl 1s;
    location /v1/ { proxy_pass http://unanswered; }
--- request eval
send_text('hi')
--- error_code: 500
--- json eval
failure(-32603, qr/expired/)


=== TEST 5: with a key set, a request without it is refused before it is read
--- config
    a2a on;
    a2a_key ann ann-secret-0123456789;
    a2a_key bob bob-secret-0123456789;
    a2a_gateway /v1;
    location /v1/ { proxy_pass http://gateway; }
--- request eval
[ (send_text('hi')) x 4, post('{'), post(call('message/send', say_to('hi')), '/a2a?key=ann-secret-0123456789') ]
--- more_headers eval
[ '', 'Authorization: Bearer wrong', 'Authorization: Bearer ann-secret-012345678',
  'Authorization: Basic ann-secret-0123456789', '', '' ]
--- error_code: 401
--- response_headers_like
WWW-Authenticate: Bearer.*
--- json eval
failure(-32600, 'Unauthorized: missing or invalid API key')
--- gateway eval
'not called'


=== TEST 6: a task is its caller's alone, and the gateway gets that caller's key
--- config
    a2a on;
    a2a_key ann ann-secret-0123456789;
    a2a_key bob bob-secret-0123456789;
    a2a_gateway /v1;
    location /v1/ { proxy_pass http://gateway; }
--- request eval
[ (send_text('hi')) x 3 ]
--- more_headers eval
[ map { "Authorization: ${_}ann-secret-0123456789" } 'Bearer ', 'bearer ', '' ]
--- gateway eval
+{ headers => { authorization => 'Bearer ann-secret-0123456789' } }
--- then eval
sub {
    my $id  = shift->{result}{task}{id};
    my @bob = (Authorization => 'Bearer bob-secret-0123456789');
    my $own = rpc('tasks/get', { taskId => $id }, Authorization => 'Bearer ann-secret-0123456789');

    holds($own, { result => { task => { id => $id } } }, 'the owner gets it');
    Test::More::unlike(encode($own), qr/ann-secret/, 'the key is not in it');
    holds(rpc('tasks/get', { taskId => $id }, @bob),
        failure(-32601, "Task not found: $id", status => 404), 'another gets nothing');
    holds(rpc('tasks/cancel', { taskId => $id }, @bob),
        failure(-32603, "Task $id not found", status => 500), 'another cancels nothing');
}
--- no_error_log
ann-secret
