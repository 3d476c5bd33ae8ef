package A2A::Gateway;

# An OpenAI-compatible gateway on loopback that keeps its last request.  It
# answers "echo: " and the last message, unless the model is one of %SCRIPTS.

use strict;
use warnings;

use IO::Socket::INET;
use JSON::PP;
use POSIX qw(_exit);

my $JSON = JSON::PP->new->utf8;

my %SCRIPTS = (
    refused  => sub { reply(401, error_body('Bad key')) },
    broken   => sub { reply(500, error_body('Out of order')) },
    html     => sub { reply(200, '<html>Welcome</html>', 'text/html') },
    nonsense => sub { reply(200, '{"hello":"world"}') },
    silent   => sub { q{} },
    cut      => sub { substr completion(shift), 0, -30 },

    # OmniRoute's figures: headers, or in a stream comments that share an event
    # with the end.
    metered => sub {
        my ($request) = @_;
        my $cost = '0.0250000000';
        return completion($request,
            "X-OmniRoute-Provider: acme\r\nX-OmniRoute-Model: metered\r\n"
              . 'X-OmniRoute-Response-Cost: '
              . ($request->{stream} ? '0.0000000000' : $cost) . "\r\n",
            ": x-omniroute-response-cost=$cost\n");
    },
);

sub new {
    my ($class, $file) = @_;

    my $listener = IO::Socket::INET->new(LocalAddr => '127.0.0.1', Listen => 64)
      or die "cannot listen: $!\n";

    return bless { file => $file, listener => $listener }, $class;
}

sub port   { return shift->{listener}->sockport }
sub forget { return unlink shift->{file} }

sub last_request {
    my ($self) = @_;

    open my $file, '<', $self->{file} or return;
    my $text = do { local $/ = undef; <$file> };
    close $file;
    return $JSON->decode($text);
}

# Returns the id of the process that serves.
sub start {
    my ($self) = @_;

    my $pid = fork // die "fork: $!\n";
    return $pid if $pid;

    local $SIG{PIPE} = 'IGNORE';

    while (my $client = $self->{listener}->accept) {
        eval { $self->serve($client); 1 } or warn "mock gateway: $@\n";
    }
    return _exit(0);
}

sub serve {
    my ($self, $client) = @_;

    my $head = do { local $/ = "\r\n\r\n"; <$client> };
    my ($line, @fields) = split /\r\n/, $head;
    my %headers = map { /^([^:]+):\s*(.*)/ ? (lc $1, $2) : () } @fields;

    read $client, my $text, $headers{'content-length'} // 0;
    my $body = $text ? $JSON->decode($text) : {};

    open my $file, '>', $self->{file} or die "$self->{file}: $!\n";
    print {$file} $JSON->encode({ line => $line, headers => \%headers, body => $body });
    close $file;

    my $script = $SCRIPTS{ $body->{model} // q{} };
    print {$client} $script ? $script->($body) : completion($body);
    return;
}

sub reply {
    my ($status, $body, $type, $headers) = @_;

    return sprintf "HTTP/1.1 %d -\r\nContent-Type: %s\r\nContent-Length: %d\r\n"
      . "Connection: close\r\n%s\r\n%s",
      $status, $type // 'application/json', length $body, $headers // q{}, $body;
}

sub error_body { return $JSON->encode({ error => { message => shift } }) }

sub completion {
    my ($request, $headers, $comments) = @_;

    my $text   = $request->{messages}[-1]{content};
    my %common = (model => "$request->{model}-2026");
    my $usage  = { prompt_tokens => 10, completion_tokens => 5, total_tokens => 15 };

    if (!$request->{stream}) {
        my $choice = { message => { content => "echo: $text" }, finish_reason => 'stop' };
        return reply(200, $JSON->encode({ %common, choices => [$choice], usage => $usage }),
            undef, $headers);
    }

    my @chunks = (
        { choices => [ { delta => { content => "echo: $text" } } ] },
        { choices => [ { delta => {}, finish_reason => 'stop' } ], usage => $usage },
    );
    my $events = join q{}, map { 'data: ' . $JSON->encode({ %common, %$_ }) . "\n\n" } @chunks;

    return reply(200, $events . ($comments // q{}) . "data: [DONE]\n\n",
        'text/event-stream', $headers);
}

1;
