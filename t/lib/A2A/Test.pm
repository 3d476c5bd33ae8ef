package A2A::Test;

# What every suite shares, under the real Test::Nginx or the stand-in:
#
# - the store that TEST_A2A_STORE names, "memory" (the default) or "redis";
# - a mock gateway, A2A::Gateway, as the upstream "gateway", and the upstream
#   "unanswered", which is what its name says;
# - an agent in front of it, for a block with no "--- config";
# - a check of the error log for alerts, crashes and sanitizer reports;
# - three more sections, each a value or a list with one for each request:
#
#   --- json eval      what the reply must hold; for a stream, {frames => [...]}
#   --- gateway eval   what the gateway's last request must hold, or "not called"
#   --- then eval      a sub that gets the decoded reply and checks more
#
# "Must hold" is the rule of holds(), below.

use strict;
use warnings;

use Exporter qw(import);
use File::Temp qw(tempdir);
use HTTP::Tiny;
use IO::Socket::INET;
use JSON::PP;
use POSIX qw(_exit);
use Test::More ();
use Test::Nginx::Socket ();
use Time::HiRes qw(sleep);

use A2A::Gateway;

## no critic (Modules::ProhibitAutomaticExportation)
our @EXPORT = qw(absent answer call encode failure fetch holds post rpc say_to
  send_text $TIME $UUID);

our $UUID = qr/\A[\da-f]{8}-[\da-f]{4}-4[\da-f]{3}-[89ab][\da-f]{3}-[\da-f]{12}\z/;
our $TIME = qr/\A\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z\z/;

my $JSON   = JSON::PP->new->utf8->canonical->allow_nonref;
my $ABSENT = \'absent';
my $ALERTS = qr/\[(?:alert|emerg)\]|Sanitizer|runtime error:/;
my $DIR    = tempdir(CLEANUP => 1);
my $OWNER  = $$;

my $DEFAULT_CONFIG = <<'END';
    a2a on;
    a2a_gateway /v1;
    location /v1/ { proxy_pass http://gateway; }
END

# Where Test::Base runs the code of an "eval" section.
Exporter::export(__PACKAGE__, 'Test::Base::Filter');

my @children;
my $gateway = A2A::Gateway->new("$DIR/request.json");
push @children, $gateway->start;

# The kernel completes connections to it, and nobody ever reads them.
our $UNANSWERED = IO::Socket::INET->new(LocalAddr => '127.0.0.1', Listen => 64)
  or die "cannot listen: $!\n";

my $upstreams = sprintf <<'END', $gateway->port, $UNANSWERED->sockport;
    upstream gateway { server 127.0.0.1:%d; }
    upstream unanswered { server 127.0.0.1:%d; }
END

my $store = store_directive($ENV{TEST_A2A_STORE} // 'memory');

Test::Nginx::Socket::master_on();
Test::Nginx::Socket::no_shuffle();
Test::Nginx::Socket::no_root_location();
Test::Nginx::Socket::log_level('info');
Test::Nginx::Socket::timeout(30);
Test::Nginx::Socket::add_block_preprocessor(\&prepare);
Test::Nginx::Socket::add_response_body_check(\&check_reply);

sub absent { return $ABSENT }
sub encode { return $JSON->encode(shift) }

# The text of a "--- request" section.
sub post {
    my ($body, $path) = @_;
    return 'POST ' . ($path // '/a2a') . "\n" . (ref $body ? encode($body) : $body);
}

sub call {
    my ($method, $params) = @_;
    return { jsonrpc => '2.0', id => 1, method => $method, params => $params // {} };
}

# The parameters that send one user message.
sub say_to {
    my ($text, %more) = @_;
    return { messages => [ { role => 'user', content => $text } ], %more };
}

# A whole request that sends it, with this metadata.
sub send_text {
    my ($text, %metadata) = @_;
    return post(call('message/send', say_to($text, metadata => \%metadata)));
}

# The reply to a send that has completed, for "--- json".
sub answer {
    my ($text, %more) = @_;
    return {
        result => {
            task      => { id => $UUID, state => 'completed' },
            artifacts => [ { type => 'text', content => $text } ],
            %more,
        },
    };
}

# A JSON-RPC error reply, for "--- json".
sub failure {
    my ($code, $message, %more) = @_;
    return {
        jsonrpc => '2.0',
        result  => absent,
        error   => { code => $code, message => $message },
        %more,
    };
}

# Further requests, for "--- then".  They return the status and the decoded body.
sub fetch {
    my ($path, $body, %headers) = @_;

    my $url = 'http://127.0.0.1:' . Test::Nginx::Socket::server_port() . $path;
    my $reply = HTTP::Tiny->new(no_proxy => '127.0.0.1', keep_alive => 0)->request(
        $body ? 'POST' : 'GET', $url,
        {   headers => { 'Content-Type' => 'application/json', %headers },
            $body ? (content => encode($body)) : (),
        });

    return { status => 0 + $reply->{status}, %{ decode($reply->{content}) } };
}

sub rpc {
    my ($method, $params, %headers) = @_;
    return fetch('/a2a', call($method, $params), %headers);
}

# Passes if $got has at least the keys of a hash (an empty one must be empty),
# exactly the items of a list, a string that matches a pattern, or the same
# JSON value, type included.
sub holds {
    my ($got, $want, $name) = @_;
    my @faults = differences($got, $want, q{});

    return Test::More::ok(!@faults, $name)
      || Test::More::diag(join "\n", @faults, substr encode($got), 0, 2000);
}

sub differences {
    my ($got, $want, $path) = @_;

    if (ref $want eq 'HASH' && %$want && ref $got eq 'HASH') {
        return map {
            (ref $want->{$_} eq 'SCALAR' xor !exists $got->{$_})
              ? "$path/$_: " . (exists $got->{$_} ? 'must be absent' : 'is missing')
              : differences($got->{$_}, $want->{$_}, "$path/$_")
        } sort keys %$want;
    }

    if (ref $want eq 'ARRAY' && ref $got eq 'ARRAY') {
        return "$path: has " . @$got . ' items, not ' . @$want if @$got != @$want;
        return map { differences($got->[$_], $want->[$_], "$path/$_") } 0 .. $#$want;
    }

    return if ref $want eq 'SCALAR';
    return if ref $want eq 'Regexp' && defined $got && !ref $got && $got =~ $want;

    my $wanted = ref($want) =~ /^(?:HASH|ARRAY|Regexp)$/ && (ref $want ne 'HASH' || %$want)
      ? "$want" : encode($want);

    return encode($got) eq $wanted ? () : "$path: is not " . substr $wanted, 0, 200;
}

sub decode {
    my ($body) = @_;

    if ($body =~ /\A(?:data)?:/) {
        return { frames => [ map { $JSON->decode($_) } $body =~ /^data: (.*)\n\n/mg ] };
    }
    return eval { $JSON->decode($body) } // { text => $body };
}

sub prepare {
    my ($block) = @_;

    # Kept out of sight of the stand-in, which refuses unknown sections.
    for my $section (qw(json gateway then)) {
        $block->{"_$section"} = $block->$section;
        delete $block->{$section};
    }

    # For a list of requests, Test::Nginx wants a list of each expectation.
    if (ref(my $requests = $block->request)) {
        for my $section (qw(error_code response_headers response_headers_like)) {
            my $value = $block->$section // next;
            $block->set_value($section => [ ($value) x @$requests ]) if !ref $value;
        }
    }

    $block->set_value(config => $block->config // $DEFAULT_CONFIG);
    $block->set_value(http_config => join "\n", $store, $upstreams, $block->http_config // ());
    $block->set_value($_ => [ $ALERTS, split /\n/, $block->$_ // q{} ])
      for qw(no_error_log no_shutdown_error_log);

    $gateway->forget;
    return;
}

sub check_reply {
    my ($block, $body, $index) = @_;

    my $name = $block->name . " (request $index)";
    my ($json, $sent, $then) =
      map { ref eq 'ARRAY' ? $_->[$index] : $_ } @$block{qw(_json _gateway _then)};

    holds(decode($body), $json, "$name - reply") if $json;
    holds($gateway->last_request // 'not called', $sent, "$name - gateway") if $sent;
    $then->(decode($body)) if $then;

    $gateway->forget;
    return;
}

sub store_directive {
    my ($kind) = @_;

    return q{} if $kind eq 'memory';
    die "TEST_A2A_STORE must be memory or redis\n" if $kind ne 'redis';

    my $socket = "$DIR/redis.sock";
    my $pid    = fork // die "fork: $!\n";

    if (!$pid) {
        exec $ENV{TEST_REDIS_BINARY} // 'redis-server', qw(--port 0 --save), q{},
          '--unixsocket', $socket, '--dir', $DIR, '--logfile', 'redis.log'
          or _exit(1);
    }
    push @children, $pid;

    for (1 .. 3000) {
        return "a2a_store unix:$socket;" if -S $socket;
        sleep 0.01;
    }
    die "Redis did not start\n";
}

# After nginx has stopped, so that it can store its tasks' last states.
END {
    if ($$ == $OWNER) {
        local $? = $?;
        kill KILL => @children;
        waitpid $_, 0 for @children;
    }
}

1;
