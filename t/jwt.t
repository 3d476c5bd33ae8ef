# Access tokens, checked against a key file: each refusal, and the metadata.

use strict;
use warnings;

BEGIN { push @INC, 't/lib' }

use Test::Nginx::Socket 'no_plan';
use A2A::Test;

use Digest::SHA  qw(hmac_sha256);
use File::Temp   qw(tempdir);
use MIME::Base64 qw(encode_base64url);

my $DIR = tempdir(CLEANUP => 1);

our $ISSUER   = 'https://login.example/realms/staff';
our $METADATA = '/.well-known/oauth-protected-resource';

sub save {
    my ($name, $bytes) = @_;

    open my $file, '>:raw', "$DIR/$name" or die "cannot write $name: $!\n";
    print {$file} $bytes;
    close $file or die "cannot write $name: $!\n";
    return "$DIR/$name";
}

sub openssl {
    my (@arguments) = @_;

    open my $pipe, '-|:raw', 'openssl', @arguments or die "cannot run openssl: $!\n";
    my $output = do { local $/ = undef; <$pipe> };
    close $pipe or die "openssl @arguments failed\n";
    return $output;
}

my $KEY    = save('key.pem', openssl(qw(genpkey -algorithm ed25519)));
my $PUBLIC = substr openssl(qw(pkey -pubout -outform DER -in), $KEY), -32;
my %JWK    = (kty => 'OKP', crv => 'Ed25519', kid => 'one', x => encode_base64url($PUBLIC));

# As Notepad would save it.
my $JWKS = save('jwks.json', "\xef\xbb\xbf" . encode({ keys => [ \%JWK ] }) . "\r\n");

sub part {
    my (%members) = @_;
    delete @members{ grep { !defined $members{$_} } keys %members };
    return encode_base64url(encode(\%members));
}

sub unsigned {
    my (%claims) = @_;
    my $header = delete $claims{header} // {};

    return part(alg => 'EdDSA', kid => 'one', typ => 'JWT', %$header) . q{.}
      . part(iss => $ISSUER, aud => 'agents', sub => 'ann', exp => time + 600,
        scope => 'openid chat', %claims);
}

sub sign {
    my ($input) = @_;
    my $signature = openssl(qw(pkeyutl -sign -rawin -inkey), $KEY, '-in', save('input', $input));
    return "$input." . encode_base64url($signature);
}

sub token {
    my (%claims) = @_;
    return sign(unsigned(%claims));
}

sub bearer {
    my (%claims) = @_;
    return 'Authorization: Bearer ' . token(%claims);
}

our $GOOD = token();

my ($HEADER, $CLAIMS, $SIGNATURE) = split /[.]/, $GOOD;
my $SECRET = unsigned(header => { alg => 'HS256' });

# The last character has four bits to spare.
my $SPARE = $GOOD =~ s/(.)\z/chr 1 + ord $1/er;

our @REFUSED = (
    [ token(exp => time - 90),                   'has expired' ],
    [ token(exp => undef),                       'has no expiry time' ],
    [ token(exp => '9999999999'),                'has no expiry time' ],
    [ token(nbf => time + 600),                  'is not valid yet' ],
    [ token(aud => 'account'),                   'audience \(aud\) does not include agents' ],
    [ token(aud => [ 'agents2', 'Agents' ]),     'audience' ],
    [ token(aud => undef),                       'audience' ],
    [ token(iss => "https://evil.example/\"\n"), 'issuer https://evil.example/.* not trusted' ],
    [ token(iss => "$ISSUER/"),                  'differs by the final slash' ],
    [ token(iss => undef),                       'names no issuer' ],
    [ token(sub => undef),                       'has no claim sub' ],
    [ token(sub => { id => 1 }),                 'has no claim sub' ],
    [ token(sub => "ann\r\nX: 1"),               'control or broken character' ],
    [ token(at_hash => 'x'),                     'is an ID token' ],
    [ token(nonce => 'x', scope => undef),       'is an ID token' ],
    [ token(token_use => 'id'),                  'is an ID token' ],
    [ token(typ => 'Refresh'),                   'is not an access token' ],
    [ token(events => {}),                       'is not an access token' ],
    [ token(cnf => { jkt => 'x' }),              'is bound to a key' ],
    [ token(header => { typ => 'logout+jwt' }),  'has a type' ],
    [ token(header => { typ => 1 }),             'type .* not a string' ],
    [ token(header => { kid => 1 }),             'key id .* not a string' ],
    [ token(header => { kid => 'two' }),         'unknown key' ],
    [ token(header => { alg => 'ES256' }),       'ES256, an algorithm that its key is not for' ],
    [ token(header => { alg => 'eddsa' }),       'supported algorithm' ],
    [ token(header => { crit => ['b64'] }),      'critical header' ],
    [ unsigned(header => { alg => 'none' }) . q{.},                  'supported algorithm' ],
    [ "$SECRET." . encode_base64url(hmac_sha256($SECRET, $PUBLIC)),  'supported algorithm' ],
    [ unsigned(sub => 'root') . ".$SIGNATURE",                       'signature that is not' ],
    [ part(alg => 'RSA-OAEP', enc => 'A256GCM') . '.a.b.c.d',        'is encrypted' ],
    [ sign("$HEADER." . encode_base64url('[]')), 'its claims are not' ],
    [ "eyJ.$CLAIMS.$SIGNATURE",                  'its header is not' ],
    [ "$HEADER.$CLAIMS",                         'its signature is missing' ],
    [ "$GOOD==",                                 'its signature is missing' ],
    [ "$GOOD.more",                              'its signature is missing' ],
    [ $SPARE,                                    'its signature is missing' ],
    [ 'opaque',                                  'is not a JWT or a valid API key' ],
);

our @ACCEPTED = (
    token(aud => [ 'account', 'https://agent.example/a2a/mcp' ]),
    token(exp => time + 600.5, nbf => time + 30),
    token(scope => ['chat']),
    token(scope => undef, nonce => 'x', typ => 'Bearer', realm => { roles => ['user'] }),
    token(header => { kid => undef, typ => undef }),
    token(header => { alg => 'Ed25519', typ => 'application/AT+JWT' }),
);

our $JWT = <<"END";
    a2a_jwt {
        issuer   $ISSUER;
        audience agents https://agent.example/a2a/mcp;
        jwks     file:$JWKS;
        allow    roles=admin scope=manage;
        allow    scope=audit scope=read;
        allow    scope=chat;
        allow    realm.roles=user;
    }
END

our $CONFIG = <<"END";
    $JWT
    a2a on;
    a2a_mcp on;
    a2a_namespace sso;
    a2a_key app secret;
    a2a_key old eyJhbGciOiJub25lIn0.e30.;
    a2a_gateway /v1;
    a2a_skill who { pass /who; }
    add_header X-Caller "[\$a2a_caller]" always;
    location = /who {
        default_type text/plain;
        return 200 "\$http_x_a2a_caller [\$http_authorization]";
    }
    location /v1/     { proxy_pass http://gateway; }
    location /open/   { a2a on; a2a_require_key off; a2a_identity \$remote_addr; }
    location /passes/ { a2a on; a2a_gateway /v1 auth=caller; }
    location /inner/  { a2a on; a2a_card { url https://agent.example/outer/; } }
END

sub who {
    my ($path) = @_;
    return post(call('message/send', say_to('hi', skill => 'who')), $path);
}

sub ask {
    my ($path) = @_;
    return post(call('message/send', say_to('hi', skill => 'smart-routing')), $path);
}

sub challenge {
    my ($error, $reason, $path, $scope) = @_;
    return 'WWW-Authenticate: Bearer '
      . ($error ? qq{error="$error", error_description="[^"]*${reason}[^"]*", } : q{})
      . qq{resource_metadata="http://[^/"]+$METADATA$path"}
      . ($scope ? qq{, scope="$scope"} : q{});
}

run_tests();

__DATA__

=== TEST 1: a token names its caller, also from another site, and no service sees it
--- config eval
$::CONFIG
--- request eval
[ (::who()) x (@::ACCEPTED + 2) ]
--- more_headers eval
[ map { "Authorization: Bearer $_\nOrigin: https://app.example\nContent-Type: application/json" }
    @::ACCEPTED, $::GOOD, $::GOOD ]
--- response_headers
X-Caller: [ann]
--- json eval
answer('ann []')



=== TEST 2: each fault has its reason, in the challenge and in the body
--- config eval
$::CONFIG
--- request eval
[ (::who()) x @::REFUSED ]
--- more_headers eval
[ map { "Authorization: Bearer $_->[0]" } @::REFUSED ]
--- error_code: 401
--- response_headers
X-Caller: []
--- response_headers_like eval
[ map { ::challenge('invalid_token', $_->[1], '/a2a', 'chat') } @::REFUSED ]
--- json eval
[ map { failure(-32600, qr/\AUnauthorized: the token .*$_->[1]/) } @::REFUSED ]



=== TEST 3: with no credential the challenge has no error, and points to the route's metadata
--- config eval
$::CONFIG
--- request eval
[ ::who(), post(call('ping'), '/a2a/mcp'), 'GET /api/a2a/tasks', 'GET /a2a/tasks/1',
  post(call('ping'), '/inner/mcp') ]
--- error_code: 401
--- response_headers_like eval
[ (map { ::challenge(0, 0, $_, 'chat') } qw(/a2a /a2a/mcp /a2a /a2a)),
  qq{WWW-Authenticate: Bearer resource_metadata="https://agent.example/outer$::METADATA/mcp", .*} ]
--- response_body_like eval
[ ('send an access token or an API key') x 5 ]



=== TEST 4: MCP and management give the reason too
--- config eval
$::CONFIG
--- request eval
[ post(call('ping'), '/a2a/mcp'), 'GET /api/a2a/tasks' ]
--- more_headers eval
::bearer(exp => 1)
--- error_code: 401
--- response_headers_like eval
[ map { ::challenge('invalid_token', 'has expired', $_, 'chat') } qw(/a2a/mcp /a2a) ]
--- response_body_like eval
[ ('the token has expired') x 2 ]



=== TEST 5: a token that fits no line is known, and forbidden
--- config eval
$::CONFIG
--- request eval
[ ::who(), ::who(), post(call('ping'), '/a2a/mcp'), 'GET /api/a2a/tasks' ]
--- more_headers eval
::bearer(scope => 'chatter xchat', roles => 'admin user', realm => { role => 'user' })
--- error_code: 403
--- response_headers
X-Caller: [ann]
--- response_headers_like eval
[ map { ::challenge('insufficient_scope', 'fit no', $_, 'chat') } qw(/a2a /a2a /a2a/mcp /a2a) ]
--- response_body_like eval
[ ('claims fit no') x 4 ]



=== TEST 6: the first line that fits gives the scope
--- config eval
$::CONFIG
--- request eval
[ ('GET /api/a2a/tasks') x 3, ::who(), 'POST /api/a2a/tasks/1/approve' ]
--- more_headers eval
[ ::bearer(roles => ['admin']), ::bearer(scope => 'chat audit'), ::bearer(),
  ::bearer(scope => 'chat audit'), ::bearer() ]
--- error_code eval
[ 200, 200, 403, 403, 403 ]
--- response_headers_like eval
[ ('X-Caller: .ann.') x 2, map { ::challenge('insufficient_scope', $_, '/a2a') } qw(manage read manage) ]



=== TEST 7: keys work beside tokens, even one that looks like a token
--- config eval
$::CONFIG
--- request eval
[ ::who(), ::who() ]
--- more_headers eval
[ 'Authorization: Bearer secret', 'Authorization: Bearer eyJhbGciOiJub25lIn0.e30.' ]
--- json eval
[ answer('app []'), answer('old []') ]



=== TEST 8: a bad token does not fall back to an identity
--- config eval
$::CONFIG
--- request eval
[ (::who('/open')) x 3 ]
--- more_headers eval
[ ::bearer(), 'Authorization: Bearer opaque', ::bearer(exp => 1) ]
--- error_code eval
[ 200, 200, 401 ]
--- json eval
[ answer('ann []'), answer('127.0.0.1 []'), failure(-32600, qr/has expired/) ]



=== TEST 9: the gateway gets a token only if "auth=caller" says so
--- config eval
$::CONFIG
--- request eval
[ ::ask(), ::ask('/passes') ]
--- more_headers eval
"Authorization: Bearer $::GOOD"
--- json eval
answer('echo: hi')
--- gateway eval
[ map { { headers => { authorization => $_ } } } absent, "Bearer $::GOOD" ]



=== TEST 10: the metadata is at the host's root and below the endpoint
--- config eval
"$::CONFIG location ~ /\\. { deny all; }"
--- request eval
[ map { "GET $_" } "$::METADATA/a2a/mcp", "/a2a$::METADATA/mcp", "$::METADATA/a2a",
    "$::METADATA/open/mcp", "/inner$::METADATA/mcp" ]
--- more_headers
Host: agent.test
--- json eval
[ map { { resource => $_, authorization_servers => [$::ISSUER], scopes_supported => ['chat'],
          bearer_methods_supported => ['header'] } }
    (map { "http://agent.test$_" } qw(/a2a/mcp /a2a/mcp /a2a /open/mcp)),
    'https://agent.example/outer/mcp' ]



=== TEST 11: there is no metadata for what is not offered, and it is read-only
--- config eval
"location /plain/ { a2a on; a2a_namespace a; } location /sso/ { a2a on; a2a_namespace b; $::JWT }"
--- request eval
[ "GET /plain$::METADATA", "GET /sso$::METADATA/mcp", "POST $::METADATA/sso", "GET $::METADATA/sso" ]
--- error_code eval
[ 404, 404, 405, 200 ]
