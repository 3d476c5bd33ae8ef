# a2a_pass in front of another agent of the same nginx, and of fixed answers.

use strict;
use warnings;

BEGIN { push @INC, 't/lib' }

use Test::Nginx::Socket 'no_plan';
use A2A::Test;

our $CHAIN = <<'END';
    location /a2a {
        a2a on;
        a2a_namespace front;
        a2a_pass http://127.0.0.1:$TEST_NGINX_SERVER_PORT/back;
    }
    location /back {
        a2a on;
        a2a_namespace back;
        a2a_gateway /v1;
    }
    location /v1/ { proxy_pass http://gateway; }
END

# An agent of A2A 0.3 that gives this result, whatever it is asked.
sub answering {
    my ($result) = @_;
    my $card = encode({ name => 'Fixed', url => 'http://elsewhere/rpc', protocolVersion => '0.3.0' });
    my $body = encode({ jsonrpc => '2.0', id => 1, result => $result });

    return <<"END";
    a2a on;
    a2a_require_key off;
    a2a_pass /fixed;
    location = /fixed/.well-known/agent-card.json { return 200 '$card'; }
    location = /fixed/rpc { return 200 '$body'; }
END
}

sub send_message {
    my $message = { messageId => '1', role => 'ROLE_USER', parts => [ { text => 'hi' } ] };
    return post({ message => $message }, '/a2a/message:send');
}

run_tests();

__DATA__

=== TEST 1: the remote's answer is the task's
--- config eval
$::CHAIN
--- request eval
::send_message()
--- json eval
+{ task => { id => $UUID, status => { state => 'TASK_STATE_COMPLETED' },
    artifacts => [ { parts => [ { text => 'echo: hi' } ] } ] } }


=== TEST 2: OmniRoute's callers get it too, and their key stays here
--- config eval
$::CHAIN
--- request eval
send_text('hi')
--- more_headers
Authorization: Bearer sk-caller
--- json eval
answer('echo: hi')
--- gateway eval
+{ headers => { authorization => absent } }


=== TEST 3: a message that has been relayed too often goes no further
--- config eval
$::CHAIN
--- request eval
[ (::send_message()) x 2 ]
--- more_headers eval
[ 'X-A2A-Hops: 7', 'X-A2A-Hops: 8' ]
--- json eval
[ map { { task => { status => { state => "TASK_STATE_$_" } } } } qw(COMPLETED FAILED) ]


=== TEST 4: a bare Message of 0.3 is one of 1.0, with no id of the remote's context
--- config eval
::answering({ kind => 'message', messageId => 'm', role => 'agent', contextId => 'private',
    parts => [ { kind => 'text', text => 'hello' } ] })
--- request eval
::send_message()
--- json eval
+{ task => absent,
    message => { messageId => 'm', contextId => $UUID, parts => [ { text => 'hello' } ] } }


=== TEST 5: a task needs no "kind", and an artifact no id
--- config eval
::answering({ id => 'private', status => { state => 'completed' },
    artifacts => [ map { { parts => [ { text => $_ } ] } } qw(one two) ] })
--- request eval
::send_message()
--- json eval
+{ task => { id => $UUID, status => { state => 'TASK_STATE_COMPLETED' },
    artifacts => [ map { { parts => [ { text => $_ } ] } } qw(one two) ] } }


=== TEST 6: a result that is not A2A fails the task
--- config eval
::answering({ ok => 1 })
--- request eval
::send_message()
--- json eval
+{ task => { status => { state => 'TASK_STATE_FAILED',
    message => { parts => [ { text => qr/answer is not A2A/ } ] } } } }
