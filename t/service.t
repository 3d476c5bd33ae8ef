# An ordinary HTTP API as a skill: methods, placeholders, the query and refusals.

use strict;
use warnings;

BEGIN { push @INC, 't/lib' }

use Test::Nginx::Socket 'no_plan';
use A2A::Test;

our @METHODS = qw(GET DELETE POST PUT PATCH);

my $URL = 'http://127.0.0.1:$TEST_NGINX_SERVER_PORT/api';

my %SKILLS = (
    (map { ($_ => qq{"$URL/orders/{id}"; method \L$_}) } @METHODS),
    (map { ("local$_" => qq{"/shop/{id}"; method $_}) } @METHODS),
    find    => "$URL/find; method GET",
    twice   => qq{"$URL/{a}/{b-1}.{c}/{a}?q={q}&a={a}"; method GET},
    fixed   => qq{"$URL/find?user_id=7&filter[own]=1&m%61x=5&all"; method GET},
    braces  => qq{'$URL/find?where={"a":{}}'; body text},
    note    => "$URL/note; method PUT; body text",
    whole   => '"/v1/{id}"; method PUT',
    method  => qq{"$URL/status/{id}"; method POST},
    schema  => qq{"/api/status/{id}"; schema '{}'},
    neither => qq{"$URL/status/{id}"},
);

# The API answers with the request that it got, or with the status that it is asked for.
our $CONFIG = join "\n", <<"END",
    a2a on;
    a2a_require_key off;
    a2a_default_skill find;
    default_type text/plain;
    location /api/ { return 200 "\$request_method \$request_uri [\$content_type]"; }
    location = /api/status/0 { return 404; }
    location /shop/ { internal; proxy_pass $URL/orders/; }
    location /v1/ { internal; proxy_pass http://gateway; }
END
  (map { qq{location = /api/status/$_ { return $_ '{"detail":\\n"no"}\\n'; }} }
      qw(400 401 403 404 422 429 500)),
  map { "a2a_skill $_ { pass $SKILLS{$_}; }" } sort keys %SKILLS;

# A send of this data, or of this text.
sub ask {
    my ($skill, $value) = @_;
    my $part = ref $value ? { data => $value } : { text => $value };
    my $message = { messageId => '1', role => 'ROLE_USER', parts => [$part] };

    return post(call(SendMessage => { message => $message, metadata => { skill => $skill } }));
}

sub sent {
    my ($line, $type) = @_;
    my $text = "$line [" . ($type // q{}) . ']';
    return { result => { task => { artifacts => [ { parts => [ { text => $text } ] } ] } } };
}

sub answered {
    my ($text) = @_;
    my $message = { parts => [ { text => "The service answered HTTP $text" } ] };
    return { result => { task => { status => { state => 'TASK_STATE_FAILED', message => $message } } } };
}

our @REFUSED = (
    [ GET         => {},                       '"id" must be given' ],
    [ PUT         => { ID => 1 },              '"id" must be given' ],
    [ GET         => { id => undef },          'must be given' ],
    [ GET         => { id => q{} },            'must not be empty' ],
    [ GET         => { id => q{.} },           '"." or ".."' ],
    [ localDELETE => { id => q{..} },          '"." or ".."' ],
    [ GET         => { id => '..\admin' },     '"." or ".."' ],
    [ GET         => { id => '..;' },          '"." or ".."' ],
    [ GET         => { id => 'a/b' },          'slash' ],
    [ localGET    => { id => "a\r\nX: 1" },    'control character' ],
    [ GET         => { id => [1] },            'a string, a number or a boolean' ],
    [ GET         => { id => {} },             'a string, a number or a boolean' ],
    [ twice       => { a => 1, 'b-1' => 1, c => 1 }, '"q" must be given' ],
    [ find        => [1],                      'must be an object' ],
    [ find        => { q => "\x{e9}" x 3000 }, 'must fit in a URL' ],
    [ find        => { q => { a => 'x' x 20_000 } },     'must fit in a URL' ],
    [ find        => { map { $_ => [] } 1 .. 10_000 }, 'must fit in a URL' ],
);

run_tests();

__DATA__

=== TEST 1: GET and DELETE send a query, and the other methods a body
--- config eval
$::CONFIG
--- request eval
[ map { ::ask($_, { id => 7, note => 'a b' }) } map { ($_, "local$_") } @::METHODS ]
--- json eval
[   (map { (::sent("$_ /api/orders/7?note=a%20b")) x 2 } qw(GET DELETE)),
    (map { (::sent("$_ /api/orders/7", 'application/json')) x 2 } qw(POST PUT PATCH)),
]


=== TEST 2: the body is the whole data
--- config eval
$::CONFIG
--- request eval
::ask(whole => { id => 7, model => 'html' })
--- gateway eval
+{ line => qr{^PUT /v1/7 }, body => { id => 7, model => 'html' } }


=== TEST 3: a method leaves the kind of body alone, and other braces stay in a query
--- config eval
$::CONFIG
--- request eval
[ ::ask(note => 'hi'), ::ask(braces => 'hi') ]
--- json eval
[ map { ::sent($_, 'text/plain; charset=utf-8') } 'PUT /api/note', 'POST /api/find?where={"a":{}}' ]


=== TEST 4: numbers and booleans are written as they were sent
--- config eval
$::CONFIG
--- request eval
[ map { ::ask(GET => qq({"id": $_, "n": $_})) } qw(0 -1.50 12345678901234567890123 true 1e+3) ]
--- json eval
[ map { ::sent("GET /api/orders/$_?n=$_") } qw(0 -1.50 12345678901234567890123 true 1e%2B3) ]


=== TEST 5: placeholders may repeat, share a segment and stand in the query
--- config eval
$::CONFIG
--- request eval
::ask(twice => { a => 'x', 'b-1' => 2, c => 'png', q => 'a&b=c', more => 1 })
--- json eval
::sent('GET /api/x/2.png/x?q=a%26b%3Dc&a=x&more=1')


=== TEST 6: each kind of value in the query
--- config eval
$::CONFIG
--- request eval
[   ::ask(find => {}),
    ::ask(find => { 'a&=' => "\x{e9}+#/\r\n", e => '', none => [], null => undef,
        tag => [ 'a', undef, 2, [3] ], where => { a => 1 } }),
]
--- json eval
[   ::sent('GET /api/find'),
    ::sent('GET /api/find?a%26%3D=%C3%A9%2B%23%2F%0D%0A&e=&tag=a&tag=2&tag=%5B3%5D'
          . '&where=%7B%22a%22%3A1%7D'),
]


=== TEST 7: data never overrides a fixed parameter, in any server's spelling
--- config eval
$::CONFIG
--- request eval
::ask(fixed => { map { $_ => 1 } 'user_id2', 'filter[new]',
    'user_id', 'USER_ID', 'user.id', ' user_id', 'user_id[]', "user_id\0", '[user_id]', 'user_id]',
    'filter', 'filter[own]', 'filter[own]x', 'max', 'all' })
--- json eval
::sent('GET /api/find?user_id=7&filter[own]=1&m%61x=5&all&filter%5Bnew%5D=1&user_id2=1')


=== TEST 8: data that makes no URL is refused
--- config eval
$::CONFIG
--- request eval
[ map { ::ask(@$_) } @::REFUSED ]
--- json eval
[ map { failure(-32602, qr/\Q$_->[2]/) } @::REFUSED ]


=== TEST 9: with a method or a schema, a 4xx reaches the caller
--- config eval
$::CONFIG
--- request eval
[ map { (::ask(method => { id => $_ }), ::ask(schema => { id => $_ })) } qw(400 404 422 429) ]
--- json eval
[ map { (::answered(qq($_: {"detail": "no"}))) x 2 } qw(400 404 422 429) ]


=== TEST 10: other errors stay a number, as does one without a body
--- config eval
$::CONFIG
--- request eval
[   (map { ::ask(method => { id => $_ }) } qw(401 403 500)),
    ::ask(neither => { id => 422 }), ::ask(schema => { id => 0 }),
]
--- json eval
[ map { ::answered($_) } qw(401 403 500 422 404) ]


=== TEST 11: data does not choose a regular expression's location
--- config eval
$::CONFIG . <<'END'
    location ~ \.php$ { return 200 "script $uri []"; }
    location ~ ^/shop/\d+$ { return 200 "number $uri []"; }
    a2a_skill script { pass "/run/{id}/it.php"; }
END
--- request eval
[ ::ask(localGET => { id => 'x.php' }), ::ask(localGET => { id => 7 }), ::ask(script => { id => 7 }) ]
--- json eval
[   { result => { task => { status => { message => { parts => [ { text => qr/in another location/ } ] } } } } },
    ::sent('number /shop/7'), ::sent('script /run/7/it.php'),
]
