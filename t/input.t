# Ordinary input in unusual forms is neither refused nor altered.

use strict;
use warnings;

BEGIN { push @INC, 't/lib' }

use Test::Nginx::Socket 'no_plan';
use A2A::Test;

run_tests();

__DATA__

=== TEST 1: a byte order mark, CRLF and indentation
--- request eval
my $text = JSON::PP->new->pretty->encode(call('message/send', say_to('hi')));
[ post("\xef\xbb\xbf$text"), post($text =~ s/\n/\r\n/gr), post($text =~ s/   /\t/gr) ]
--- json eval
answer('echo: hi')


=== TEST 2: the content types that real tools send
--- request eval
[ (send_text('hi')) x 6 ]
--- more_headers eval
[ '', map {"Content-Type: $_"} 'application/json', 'application/json; charset=utf-8',
    'Application/JSON;charset="UTF-8"', 'application/a2a+json', 'application/x-www-form-urlencoded' ]
--- json eval
answer('echo: hi')


=== TEST 3: a chunked body, split inside a character
--- request eval
"POST /a2a\n" . CORE::join('', map {"1\r\n$_\r\n"} CORE::split //, encode(call('message/send', say_to("\x{1f600}"))))
  . "0\r\n\r\n"
--- more_headers
Transfer-Encoding: chunked
--- json eval
answer("echo: \x{1f600}")


=== TEST 4: text reaches the gateway, the reply and the store as it was sent
--- request eval
send_text("  \x{1f469}\x{200d}\x{1f4bb} \x{5d0}\x{4e2d}e\x{301}\x{2028}\x{feff} \0\x01\x7f \"\\/ <b>&amp; \$host %s\r\n\tdata: \n\n")
--- then eval
sub {
    my $text  = "  \x{1f469}\x{200d}\x{1f4bb} \x{5d0}\x{4e2d}e\x{301}\x{2028}\x{feff} \0\x01\x7f \"\\/ <b>&amp; \$host %s\r\n\tdata: \n\n";
    my $reply = shift;

    holds($reply, answer("echo: $text"), 'the reply');
    holds(rpc('tasks/get', { taskId => $reply->{result}{task}{id} })->{result}{task}, {
        input     => { messages => [ { content => $text } ] },
        artifacts => [ { content => "echo: $text" } ] }, 'the stored task');
}


=== TEST 5: escapes, as Python and PowerShell write them
--- request
POST /a2a
{"jsonrpc":"2.0","id":1,"method":"message\/send","params":{"m\u0065ssages":[{"content":"\ud83d\ude00\u0000\u003c\u00E9"}]}}
--- json eval
answer("echo: \x{1f600}\0<\x{e9}")


=== TEST 6: every kind of id comes back as it was written
--- request eval
[ map { post(qq({"jsonrpc":"2.0","id":$_,"method":"message/send","params":{"messages":[{"content":"hi"}]}})) }
    qw(0 -1 1.5 9007199254740993 18446744073709551616 "" "7" "a\"b" null true [1] {"a":1}) ]
--- response_body_like eval
[ map {qr/\A\{"jsonrpc":"2.0","id":\Q$_\E,"result":/}
    qw(0 -1 1.5 9007199254740993 18446744073709551616 "" "7" "a\"b" null true [1] {"a":1}) ]


=== TEST 7: a request with no id is run, and answered without one
--- request eval
post({ jsonrpc => '2.0', method => 'message/send', params => say_to('hi') })
--- json eval
+{ id => absent, %{ answer('echo: hi') } }


=== TEST 8: null members and unknown ones are ignored
--- request eval
post({ %{ call('message/send', say_to('hi', skill => undef, metadata => undef, message => undef, future => [1])) },
    trace => 'x' })
--- json eval
answer('echo: hi')


=== TEST 9: numbers keep their digits, in the id, the metadata and data
--- request
POST /a2a
{"jsonrpc":"2.0","id":1.10E+2,"method":"SendMessage","params":{"message":{"messageId":"1","role":"ROLE_USER",
"metadata":{"n":[19.99, 12345678901234567890.25, 1e400, -0]},"parts":[{"text":"hi"},{"data":1e-400}]}}}
--- response_body_like eval
qr/"id":1\.10E\+2,.*\{"data":1e-400\}\],"metadata":\{"n":\[19\.99,12345678901234567890\.25,1e400,-0\]\}/


=== TEST 10: nesting below the limit
--- request eval
post('{"jsonrpc":"2.0","id":1,"method":"message/send","params":{"messages":[{"content":"hi"}],'
    . '"metadata":{"x":' . '[' x 120 . ']' x 120 . '}}}')
--- json eval
answer('echo: hi')


=== TEST 11: a trailing slash, a query string and HTTP/1.0
--- request eval
[ map { post(call('message/send', say_to('hi')), $_) } '/a2a/', '/a2a?from=docs', '/a2a HTTP/1.0' ]
--- json eval
answer('echo: hi')


=== TEST 12: a body that nginx keeps in a file
--- config
    a2a on;
    a2a_gateway /v1;
    client_body_buffer_size 1k;
    location /v1/ { proxy_pass http://gateway; }
--- request eval
send_text("\x{e9}0123456789" x 5000)
--- json eval
answer('echo: ' . "\x{e9}0123456789" x 5000)
--- error_log
a client request body is buffered to a temporary file


=== TEST 13: client_body_in_file_only
--- config
    a2a on;
    a2a_gateway /v1;
    client_body_in_file_only clean;
    location /v1/ { proxy_pass http://gateway; }
--- request eval
send_text('hi')
--- json eval
answer('echo: hi')


=== TEST 14: half an emoji becomes U+FFFD, and a key may hold U+0000
--- request
POST /a2a
{"jsonrpc":"2.0","id":1,"method":"SendMessage","params":{"message":{"messageId":"1","role":"ROLE_USER",
"metadata":{"a\u0000b":"\udc00"},"parts":[{"text":"cut \ud83d"}]}}}
--- json eval
+{ result => { task => { history => [ { parts => [ { text => "cut \x{fffd}" } ], metadata => { "a\0b" => "\x{fffd}" } } ] } } }
--- gateway eval
+{ body => { messages => [ { content => "cut \x{fffd}" } ] } }


=== TEST 15: a repeated key is read and passed on once, with its last value
--- request
POST /a2a
{"jsonrpc":"2.0","id":1,"method":"SendMessage","params":{"message":{"messageId":"1","role":"ROLE_USER",
"metadata":{"model":"first","x":{"k":1,"k":2},"mod\u0065l":"last"},"parts":[{"text":"no","text":"yes"}]}}}
--- response_body_like eval
qr/"parts":\[\{"text":"yes"\}\],"metadata":\{"model":"last","x":\{"k":2\}\}/
--- gateway eval
+{ body => { model => 'last', messages => [ { content => 'yes' } ] } }


=== TEST 16: indented metadata stays on one line of a frame, with U+2028 escaped
--- request eval
post(JSON::PP->new->utf8->pretty->encode(call('SendStreamingMessage', { message =>
    { messageId => '1', role => 'ROLE_USER', parts => [ { text => 'hi' } ], metadata => { x => [ "\x{2028}", {} ] } } })))
--- response_body_like eval
qr/^data: .*"metadata":\{"x":\["\\u2028",\{\}\]\}/m


=== TEST 17: 10,000 messages and parts, and one more
--- request eval
[ map { post(call('message/send', { messages => [ { content => [ ('a') x $_ ] } ] })) } 9_999, 10_000 ]
--- json eval
[ { result => { task => { state => 'completed' } } }, failure(-32602, qr/messages\[0\] .*10000 messages and parts/) ]
