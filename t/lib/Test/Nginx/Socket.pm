package Test::Nginx::Socket;

# A stand-in for the CPAN module of this name, which Debian does not package.
# It knows only the sections that our suites use.  The suites put t/lib last in
# @INC, so the real module is used wherever it is installed.

use strict;
use warnings;

use Test::Base -base;

use File::Temp qw(tempdir);
use IO::Socket::INET;
use POSIX       qw(WNOHANG _exit);
use Time::HiRes qw(sleep time);

our @EXPORT = qw(add_block_preprocessor add_cleanup_handler
  add_response_body_check log_level master_on no_root_location no_shuffle
  run_tests server_port timeout);

my %KNOWN_SECTIONS = map { $_ => 1 } qw(name description seq_num blocks_object
  original_values is_filtered ONLY LAST
  config http_config request more_headers error_code
  response_headers response_headers_like response_body response_body_like
  error_log no_error_log no_shutdown_error_log);

my $BINARY = $ENV{TEST_NGINX_BINARY} || 'nginx';
my $ROOT   = tempdir(CLEANUP => 1);
my $OWNER  = $$;

# Bound but not listening: the port stays ours, and nginx can still take it.
my $HOLDER = IO::Socket::INET->new(LocalAddr => '127.0.0.1', Proto => 'tcp')
  or die "cannot reserve a port: $!\n";
$HOLDER->sockopt(SO_REUSEADDR, 1);

my ($log_level, $timeout, $root_location) = ('debug', 3, 1);
my (@preprocessors, @body_checks, @cleanup_handlers);

# The running nginx, its configuration, and how much of its log has been read.
my ($pid, $running_config, $log_offset);

sub add_block_preprocessor  { return unshift @preprocessors, shift }
sub add_cleanup_handler     { return unshift @cleanup_handlers, shift }
sub add_response_body_check { return push @body_checks, shift }
sub log_level               { return $log_level = shift }
sub timeout                 { return $timeout = shift }
sub no_root_location         { return $root_location = 0 }
sub server_port              { return $HOLDER->sockport }

# There is always a master, and blocks always run in order.
sub master_on  { return }
sub no_shuffle { return }

sub run_tests {
    Test::More::diag('Test::Nginx is not installed: using the stand-in in t/lib');

    local $ENV{TEST_NGINX_SERVER_PORT} = server_port();
    local $SIG{PIPE}                   = 'IGNORE';

    my $previous;

    for my $block (Test::Base::blocks()) {
        $_->($block) for @preprocessors;

        for my $section (grep { !/^_/ && !$KNOWN_SECTIONS{$_} } keys %$block) {
            die $block->name, ": the stand-in does not know \"--- $section\"\n";
        }

        # Blocks with one configuration share an nginx.
        my $config = config_text($block);

        if (!$pid || $config ne $running_config) {
            stop_nginx($previous);
            start_nginx($config);
        }

        run_block($block);
        $previous = $block;
    }

    stop_nginx($previous);
    $_->() for @cleanup_handlers;
    return;
}

sub config_text {
    my ($block) = @_;

    my $modules = join q{}, map {"load_module $_;\n"} split q{ },
      $ENV{TEST_NGINX_LOAD_MODULES} // q{};
    my $user = $> == 0        ? 'user root;'                : q{};
    my $root = $root_location ? 'location / { root html; }' : q{};
    my ($http, $server) = map { scalar $block->$_ // q{} } qw(http_config config);

    my $text = <<"END";
$modules$user
daemon off;
pid nginx.pid;
error_log error.log $log_level;

events {
}

http {
    access_log off;
    default_type text/plain;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    scgi_temp_path scgi;
    uwsgi_temp_path uwsgi;
$http
    server {
        listen 127.0.0.1:\$TEST_NGINX_SERVER_PORT;
        server_name localhost;
        client_max_body_size 30m;
$server
        $root
    }
}
END

    $text =~ s{\$(TEST_NGINX_\w+)}{$ENV{$1} // die "$1 is not set\n"}ge;
    return $text;
}

sub wait_until {
    my ($what, $condition) = @_;
    my $deadline = time + 30;

    until ($condition->()) {
        die "timed out waiting for $what:\n", read_log(0), "\n" if time > $deadline;
        sleep 0.005;
    }
    return;
}

sub read_log {
    my ($offset) = @_;

    open my $file, '<', "$ROOT/error.log" or return q{};
    seek $file, $offset, 0;
    my $text = do { local $/ = undef; <$file> };
    close $file;
    return $text // q{};
}

sub start_nginx {
    ($running_config) = @_;

    open my $file, '>', "$ROOT/nginx.conf" or die "nginx.conf: $!\n";
    print {$file} $running_config;
    close $file;

    unlink "$ROOT/error.log", "$ROOT/nginx.pid";
    $log_offset = 0;

    $pid = fork // die "fork: $!\n";

    if (!$pid) {
        open STDERR, '>>', "$ROOT/error.log" or _exit(1);
        exec $BINARY, '-p', "$ROOT/", qw(-c nginx.conf -e stderr) or _exit(1);
    }

    wait_until('nginx to start', sub {
        return 1 if -s "$ROOT/nginx.pid";
        return 0 if !waitpid $pid, WNOHANG;
        undef $pid;
        die "nginx did not start:\n", read_log(0), "\n";
    });
    return;
}

sub stop_nginx {
    my ($block) = @_;
    return if !$pid;

    kill QUIT => $pid;
    wait_until('nginx to stop', sub { waitpid $pid, WNOHANG });
    undef $pid;

    check_log($block, read_log($log_offset), 'no_shutdown_error_log');
    return;
}

# A section holds one value for every request, or a list with one for each.
sub value_for {
    my ($block, $section, $index) = @_;
    my $value = $block->$section;
    return ref $value eq 'ARRAY' ? $value->[$index] : $value;
}

sub run_block {
    my ($block) = @_;

    my $request  = $block->request;
    my @requests = ref $request ? @$request : $request;

    for my $index (0 .. $#requests) {
        my $bytes = request_bytes($requests[$index],
            value_for($block, 'more_headers', $index) // q{});
        my $response = exchange($bytes);

        check_response($block, $index, $response);
        $_->($block, $response->{body}, $index, 0, undef) for @body_checks;
    }

    my $log = read_log($log_offset);
    $log_offset += length $log;

    check_log($block, $log, $_) for qw(error_log no_error_log);
    return;
}

sub request_bytes {
    my ($request, $headers) = @_;

    my ($line, $body) = split /\n/, $request =~ s/^\s+//r, 2;
    $body //= q{};
    $line .= ' HTTP/1.1' if $line !~ m{ HTTP/};

    my @headers = split /\n+/, $headers;
    unshift @headers, 'Host: localhost' if $headers !~ /^Host:/mi;
    push @headers, 'Connection: close';

    if ($body ne q{} && $headers !~ /^(?:Transfer-Encoding|Content-Length):/m) {
        $body =~ s/^\s+|\s+$//g;
        push @headers, 'Content-Length: ' . length $body;
    }

    return join "\r\n", $line, @headers, q{}, $body;
}

sub exchange {
    my ($bytes) = @_;

    local $SIG{ALRM} = sub { die "no whole response in $timeout s\n" };
    alarm $timeout;

    my $socket = IO::Socket::INET->new('127.0.0.1:' . server_port())
      or die "cannot connect to nginx: $!\n";
    print {$socket} $bytes;
    my $reply = do { local $/ = undef; <$socket> };

    alarm 0;

    my ($head, $body) = split /\r\n\r\n/, $reply // q{}, 2;
    my ($status, @lines) = split /\r\n/, $head // q{};
    my %headers;

    for (@lines) {
        my ($name, $value) = split /:\s*/, $_, 2;
        $headers{ lc $name } = join ', ', $headers{ lc $name } // (), $value;
    }

    return {
        status  => (split q{ }, $status // q{})[1],
        headers => \%headers,
        body    => $headers{'transfer-encoding'} ? join_chunks($body) : $body,
    };
}

sub join_chunks {
    my ($rest) = @_;
    my $body = q{};

    while ($rest =~ s/\A([[:xdigit:]]+)\r\n//) {
        my $size = hex $1 or return $body;
        $body .= substr $rest, 0, $size;
        substr $rest, 0, $size + 2, q{};
    }

    die "the response has no last chunk: $body\n";
}

sub check_response {
    my ($block, $index, $response) = @_;

    my $name = $block->name . " (request $index)";
    my %want = map { $_ => value_for($block, $_, $index) }
      grep {/^(?:response_|error_code)/} keys %KNOWN_SECTIONS;

    Test::More::is($response->{status}, $want{error_code} // 200, "$name - status")
      or Test::More::diag(substr $response->{body} // q{}, 0, 500);

    for my $section (qw(response_headers response_headers_like)) {
        for (split /\n+/, $want{$section} // q{}) {
            my ($absent, $header, $value) = /^(!?)\s*([^:]+)(?::\s*(.*))?$/;
            my $got = $response->{headers}{ lc $header };

            $section eq 'response_headers'
              ? Test::More::is($got, $absent ? undef : $value, "$name - $header")
              : Test::More::like($got, qr/^$value$/, "$name - $header");
        }
    }

    if (defined $want{response_body}) {
        Test::More::is($response->{body}, $want{response_body}, "$name - body");
    }

    if (defined(my $pattern = $want{response_body_like})) {
        Test::More::like($response->{body}, qr/$pattern/s, "$name - body");
    }
    return;
}

sub check_log {
    my ($block, $log, $section) = @_;

    my $patterns = $block->$section // return;
    my @patterns = ref $patterns eq 'ARRAY' ? @$patterns
                 : ref $patterns            ? $patterns
                 :                            split /\n+/, $patterns;

    for my $pattern (@patterns) {
        my $found = ref $pattern ? $log =~ $pattern : index($log, $pattern) >= 0;

        Test::More::ok(($found xor $section ne 'error_log'),
            $block->name . " - $section: $pattern")
          or Test::More::diag($log);
    }
    return;
}

END {
    if ($pid && $$ == $OWNER) {
        local $? = $?;
        kill TERM => $pid;
        waitpid $pid, 0;
    }
}

1;
