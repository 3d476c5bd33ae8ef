# A skill that is only a tool, and so does not exist for callers.

use strict;
use warnings;

BEGIN { push @INC, 't/lib' }

use Test::Nginx::Socket 'no_plan';
use A2A::Test;

# One hidden skill of each kind, before the one that callers may reach.
our $CONFIG = <<'END';
    a2a on;
    a2a_builtin_skills list-capabilities health-report;
    a2a_gateway /v1;
    a2a_skill hidden-service { pass /service; internal; }
    a2a_skill hidden-agent { agent /remote; internal; }
    a2a_skill hidden-prompt { prompt 'Be brief.'; internal; }
    a2a_skill shown { pass /service; }
    location /v1/ { proxy_pass http://gateway; }
    location /service { default_type text/plain; return 200 served; }
    location /remote { return 404; }
END

our @HIDDEN = map {"hidden-$_"} qw(service agent prompt);

# The replies of every route that takes a skill's id, with that id blanked.
sub replies_for {
    my ($id) = @_;
    my $message = { messageId => 'm', role => 'ROLE_USER', parts => [ { text => 'hi' } ] };
    my $params  = { message => $message, metadata => { skill => $id } };

    return encode(
        [   (map { rpc($_, say_to('hi', skill => $id)) } qw(message/send message/stream)),
            (map { rpc($_, $params) } qw(SendMessage SendStreamingMessage)),
            fetch('/a2a/message:send',            $params),
            fetch("/a2a/skills/$id",              call('SendMessage', { message => $message })),
            fetch("/a2a/skills/$id/message:send", { message => $message }),
            fetch("/a2a/skills/$id/.well-known/agent-card.json"),
            fetch("/a2a/skills/$id/SKILL.md"),
            fetch('/api/a2a/tasks', say_to('hi', skill => $id)),
        ]
    ) =~ s/\Q$id/ID/gr;
}

run_tests();

__DATA__

=== TEST 1: nothing that lists skills names an internal one
--- config eval
$::CONFIG
--- request eval
[ (map {"GET $_"} qw(/.well-known/agent-card.json /.well-known/agent.json /api/a2a/status /api/a2a/metrics)),
  post(call('message/send', say_to('hi', skill => 'list-capabilities'))) ]
--- then eval
sub {
    my $text = encode(shift);
    Test::More::like($text, qr/shown/, 'the other skill is listed');
    Test::More::unlike($text, qr/hidden/, 'no internal one is');
}


=== TEST 2: the default is the first skill that is not internal
--- config eval
$::CONFIG
--- request eval
[ send_text('hi'), 'GET /api/a2a/status' ]
--- json eval
[ answer('served'), { defaultSkill => 'shown' } ]


=== TEST 3: every route answers as it does for an unknown skill
--- config eval
$::CONFIG
--- request
GET /api/a2a/status
--- then eval
sub {
    my $unknown = ::replies_for('missing');
    Test::More::like($unknown, qr/Unknown skill: ID/, 'an unknown skill is refused');
    Test::More::is(::replies_for($_), $unknown, $_) for @::HIDDEN;
}


=== TEST 4: a remote agent that is only a tool does not shorten the card's life
--- config eval
$::CONFIG
--- request
GET /.well-known/agent-card.json
--- response_headers_like
Cache-Control: public, max-age=3600


=== TEST 5: an internal skill in the place of smart-routing is not the default either
--- config
    a2a on;
    a2a_skill smart-routing { pass /service; internal; }
    location /service { return 200; }
--- request eval
send_text('hi')
--- json eval
+{ error => { message => qr/no default/ } }
--- error_code: 404


=== TEST 6: a site's regex location takes its card's path, as it does an unknown skill's
--- config
    location /agent {
        a2a on;
        a2a_skill hidden { pass /service; internal; }
        a2a_skill shown { pass /service; }
    }
    location ~ /\. { return 418; }
--- request eval
[ map {"GET /agent/skills/$_/.well-known/agent-card.json"} qw(shown hidden missing) ]
--- error_code eval
[ 200, 418, 418 ]
