# message/send and message/stream in OmniRoute's dialect, through a gateway.

use strict;
use warnings;

BEGIN { push @INC, 't/lib' }

use Test::Nginx::Socket 'no_plan';
use A2A::Test;

run_tests();

__DATA__

=== TEST 1: a send answers with the task, its artifact and how it was routed
--- request
POST /a2a
{"jsonrpc":"2.0","id":7,"method":"message/send","params":{"skill":"smart-routing","messages":[{"role":"user","content":"2+2?"}]}}
--- response_headers_like
Content-Type: application/json.*
--- json eval
+{ jsonrpc => '2.0', id => 7, error => absent, %{ answer('echo: 2+2?', metadata => {
    routing_explanation => qr/auto-2026/,
    requested_combo     => undef,
    confirmed_combo     => undef,
    dispatched_model    => 'auto',
    response_model      => 'auto-2026',
    cost_envelope       => { actual => undef, currency => 'USD' },
    resilience_trace    => [ { event => 'primary_selected', timestamp => $TIME } ],
    policy_verdict      => { allowed => JSON::PP::true, reason => qr/./ },
}) } }
--- gateway eval
+{ line => qr{^POST /v1/chat/completions },
   headers => { 'content-type' => qr{^application/json} },
   body => { model => 'auto', messages => [ { role => 'user', content => '2+2?' } ] } }
--- no_error_log
[error]


=== TEST 2: a conversation keeps its roles and order; the role defaults to user
--- request eval
post(call('message/send', { messages => [
    { role => 'system', content => 'Be brief.' }, { content => 'One' },
    { role => 'assistant', content => 'Two' }, { role => 'user', content => '' },
    { role => 'user', content => 'Three' } ] }))
--- json eval
answer('echo: Three')
--- gateway eval
+{ body => { messages => [
    { role => 'system', content => 'Be brief.' }, { role => 'user', content => 'One' },
    { role => 'assistant', content => 'Two' }, { role => 'user', content => 'Three' } ] } }


=== TEST 3: one message, as content or as parts
--- request eval
[ map { post(call('message/send', $_)) }
    { message => { role => 'user', content => "a\nb" } },
    { message => { parts => [ 'a', ' ', { text => 'b' } ] } },
    { message => { parts => [ { content => 'a' }, { type => 'text', text => 'b' } ] } },
    { messages => [], message => { content => "a\nb" } } ]
--- json eval
answer("echo: a\nb")


=== TEST 4: the model comes from the metadata
--- request eval
send_text('hi', model => 'acme/m1')
--- json eval
answer('echo: hi', metadata => { dispatched_model => 'acme/m1' })
--- gateway eval
+{ body => { model => 'acme/m1' } }


=== TEST 5: a combo replaces the model, and is not confirmed by being asked for
--- request eval
send_text('hi', model => 'acme/m1', combo => ' cheap ')
--- json eval
answer('echo: hi', metadata => {
    requested_combo => 'cheap', dispatched_model => 'cheap', confirmed_combo => undef })
--- gateway eval
+{ body => { model => 'cheap', combo => absent }, headers => { 'x-combo' => absent } }


=== TEST 6: a null combo is no combo
--- request eval
send_text('hi', model => 'm', combo => undef)
--- json eval
answer('echo: hi', metadata => { requested_combo => undef, dispatched_model => 'm' })


=== TEST 7: a blank or non-string combo is refused before any call
--- request eval
[ map { send_text('hi', combo => $_) } '', " \t", 5, [], {}, JSON::PP::false ]
--- json eval
failure(-32602, qr/combo must be a non-empty string$/)
--- gateway eval
'not called'


=== TEST 8: sampling settings pass through, and other metadata does not
--- request eval
send_text('hi', temperature => 0.1, max_tokens => 50, top_p => 1, stop => ['x'], note => 'mine')
--- gateway eval
+{ body => { temperature => 0.1, max_tokens => 50, top_p => 1, stop => ['x'], note => absent } }


=== TEST 9: the provider and the cost are the gateway's own figures
--- request eval
send_text('hi', model => 'metered')
--- json eval
answer('echo: hi', metadata => {
    routing_explanation => qr/"acme".*\$0\.025/,
    cost_envelope       => { actual => 0.025 },
    resilience_trace    => [ { provider => 'acme' } ] })


=== TEST 10: a stream has chunk frames and then one last frame
--- request eval
post(call('message/stream', say_to('hi', metadata => { model => 'metered' })))
--- response_headers_like
Content-Type: text/event-stream.*
Cache-Control: no-cache, no-transform
X-Accel-Buffering: no
--- response_body_like eval
qr/\A(?:(?::|data: \{)[^\n]*\n\n)+\z/
--- then eval
sub {
    my @frames = @{ shift->{frames} };
    my $last   = pop @frames;
    my $id     = $last->{params}{task}{id};

    holds($last, { jsonrpc => '2.0', id => absent, method => 'message/stream', params => {
        task     => { id => $UUID, state => 'completed' },
        chunk    => absent,
        metadata => { cost_envelope => { actual => 0.025 } } } }, 'the last frame');

    holds($_, { params => { task => { id => $id, state => 'working' },
        chunk => { type => 'text' } } }, 'a chunk frame') for @frames;

    holds(CORE::join('', map { $_->{params}{chunk}{content} } @frames), 'echo: hi', 'the text');
}
--- gateway eval
+{ body => { stream => JSON::PP::true } }


=== TEST 11: a failing, cut or nonsense gateway fails the task, and the error names it
--- request eval
[ map { send_text('hi', model => $_) } qw(refused broken html nonsense silent cut) ]
--- error_code: 500
--- json eval
[ map { failure(-32603, qr/^Skill execution failed: .*$_/) }
    'API \[401\].*Bad key', 'API \[500\].*Out of order', ('\w') x 4 ]
--- then eval
sub {
    my $error = shift->{error};
    my ($cause) = $error->{message} =~ /: (.*)/;
    my $task = rpc('tasks/get', { taskId => $error->{data}{taskId} })->{result}{task};

    holds($task, { state => 'failed' }, 'the stored task');
    holds($task->{events}[-1], { state => 'failed', message => $cause }, 'its last event');
    holds($task->{artifacts}[-1], { type => 'error', content => $cause }, 'its last artifact');
}


=== TEST 12: a stream that fails ends with the cause
--- config
    a2a on;
    a2a_gateway /v1;
    location /v1/ { return 503; }
--- request eval
post(call('message/stream', say_to('hi')))
--- then eval
sub {
    holds(shift->{frames}[-1], { params => { task => { id => $UUID, state => 'failed' },
        metadata => { error => qr/503/ } } }, 'the last frame');
}


=== TEST 13: a gateway that says nothing in time fails the task
--- config
    a2a on;
    a2a_gateway /v1 timeout=100ms;
    location /v1/ { proxy_pass http://unanswered; }
--- request eval
send_text('hi')
--- error_code: 500
--- json eval
failure(-32603, qr/^Skill execution failed: .*time/)
