# The MCP server: handshakes, headers, errors and the Origin check.

use strict;
use warnings;

BEGIN { push @INC, 't/lib' }

use Test::Nginx::Socket 'no_plan';
use A2A::Test;

my $META = 'io.modelcontextprotocol/';

our @VERSIONS = qw(2026-07-28 2025-11-25 2025-06-18 2025-03-26);

our $CONFIG = <<'END';
    a2a on;
    a2a_mcp on;
    a2a_namespace shop;
    a2a_require_key off;
    a2a_card { name Shop; description "Sells things"; version 2.1; }
    a2a_builtin_skills list-capabilities;
    a2a_skill hello  { pass /hello; }
    a2a_skill hidden { pass /hello; internal; }
    a2a_skill list   { pass /list; body data; }
    a2a_skill rows   { pass /list; schema '{"type": "array"}'; }
    a2a_skill broken { pass /broken; }
    a2a_skill order  {
        pass "/order/{id}";
        method GET;
        schema '{"properties": {"id": {"type": "integer", "x-mcp-header": "Id"}}}';
    }
    location = /hello  { default_type text/plain; return 200 "Hello"; }
    location = /list   { default_type application/json; return 200 "[1.50]"; }
    location = /broken { return 500; }
    location /order/   { default_type application/json; return 200 '{"at":"$uri"}'; }
    location /off/     { a2a on; a2a_mcp off; }
    location /named/   { a2a on; a2a_card { url https://shop.example/named; } }
END

sub legacy {
    my ($method, $params) = @_;
    return post(call($method, $params), '/a2a/mcp');
}

sub modern {
    my ($method, %params) = @_;
    my $meta = { "${META}protocolVersion" => '2026-07-28', "${META}clientCapabilities" => {} };
    return legacy($method, { _meta => $meta, %params });
}

sub headers {
    my ($method, $name, @more) = @_;
    return join "\n", 'MCP-Protocol-Version: 2026-07-28', "Mcp-Method: $method",
      (defined $name ? "Mcp-Name: $name" : ()), @more;
}

sub said {
    my ($text, $is_error, %more) = @_;
    my $flag = $is_error ? JSON::PP::true() : JSON::PP::false();
    return { result => { content => [ { type => 'text', text => $text } ], isError => $flag, %more } };
}

run_tests();

__DATA__

=== TEST 1: initialize agrees on the client's revision, or offers the newest with a handshake
--- config eval
$::CONFIG
--- request eval
[ map { ::legacy(initialize => { protocolVersion => $_ }) } @::VERSIONS, '2024-11-05', '1.0' ]
--- json eval
[   map { { result => {
        protocolVersion => $_, capabilities => { tools => {} }, instructions => 'Sells things',
        serverInfo => { name => 'Shop', version => '2.1' }, resultType => absent } } }
    qw(2025-11-25 2025-11-25 2025-06-18 2025-03-26 2024-11-05 2025-11-25)
]


=== TEST 2: discover
--- config eval
$::CONFIG
--- request eval
::modern('server/discover')
--- more_headers eval
::headers('server/discover')
--- json eval
+{  result => {
        resultType => 'complete', supportedVersions => \@::VERSIONS, capabilities => { tools => {} },
        ttlMs => 60000, cacheScope => 'private',
        _meta => { 'io.modelcontextprotocol/serverInfo' => { name => 'Shop' } },
    }
}


=== TEST 3: the list has no internal skill, and every schema is an object's
--- config eval
$::CONFIG
--- request eval
::modern('tools/list')
--- more_headers eval
::headers('tools/list')
--- json eval
+{  result => {
        ttlMs => 60000, cacheScope => 'private', nextCursor => absent,
        tools => [
            { name => 'hello',  inputSchema => { type => 'object', required => ['message'] } },
            { name => 'list',   inputSchema => { type => 'object', properties => {} } },
            { name => 'broken' },
            { name => 'order',  inputSchema => { type => 'object', properties => { id => { type => 'integer' } } } },
            { name => 'list-capabilities' },
        ],
    }
}


=== TEST 4: a call needs no handshake, and what a model can put right is a result
--- config eval
$::CONFIG
--- request eval
[   map { ::legacy('tools/call', { name => $_->[0], arguments => $_->[1] }) }
    [ hello => { message => 'hi' } ], [ hello => { message => 'hi', a2a_reply_to => undef } ],
    [ order => { id => 7, a2a_reply_to => q{} } ], [ list => undef ],
    [ broken => { message => 'hi' } ], [ hello => { message => 1 } ], [ order => {} ],
    [ hello => { message => 'hi', a2a_reply_to => 'none' } ], [ hidden => { message => 'hi' } ],
    [ rows => {} ], [ hello => 'hi' ],
]
--- json eval
[   (::said('Hello', 0, _meta => { 'a2a/taskId' => $UUID, 'a2a/state' => 'completed' })) x 2,
    ::said('{"at":"/order/7"}', 0, structuredContent => { at => '/order/7' }),
    ::said('[1.50]', 0, structuredContent => absent),
    ::said('The service answered HTTP 500', 1, _meta => { 'a2a/state' => 'failed' }),
    ::said(qr/takes \{"message": TEXT\}/, 1),
    ::said(qr/"id" must be given/, 1),
    ::said(qr/leave it out to start a new task/, 1),
    failure(-32602, 'Unknown tool: hidden'),
    failure(-32602, 'Unknown tool: rows'),
    failure(-32602, qr/arguments must be an object/),
]


=== TEST 5: headers that match the body, in any of their forms
--- config eval
$::CONFIG
--- request eval
[ (::modern('tools/call', name => 'order', arguments => { id => 7 })) x 3, ::modern('tools/call', name => 'list') ]
--- more_headers eval
[   ::headers('tools/call', 'order', 'mcp-param-id: 7'),
    ::headers('tools/call', '=?base64?b3JkZXI=?=', 'Mcp-Param-Id: =?base64?Nw==?='),
    ::headers('tools/call', 'order', 'Mcp-Param-Id: 7.0'),
    ::headers('tools/call', 'list'),
]
--- json eval
[ (::said('{"at":"/order/7"}', 0, resultType => 'complete')) x 3, ::said('[1.50]', 0, structuredContent => [1.5]) ]


=== TEST 6: headers that are missing, repeated or unlike the body
--- config eval
$::CONFIG
--- request eval
[ (::modern('tools/call', name => 'order', arguments => { id => 7 })) x 8 ]
--- more_headers eval
[   'Mcp-Method: tools/call',
    'MCP-Protocol-Version: 2025-11-25',
    ::headers('tools/list', 'order'),
    ::headers('tools/call'),
    ::headers('tools/call', 'hello'),
    ::headers('tools/call', 'order', 'Mcp-Name: hello'),
    ::headers('tools/call', 'order'),
    ::headers('tools/call', 'order', 'Mcp-Param-Id: 8'),
]
--- error_code eval
[ (400) x 8 ]
--- json eval
[   map { failure(-32020, qr/: $_/, id => 1) }
    'MCP-Protocol-Version is missing', 'MCP-Protocol-Version does not', 'Mcp-Method does not',
    'Mcp-Name is missing', ('Mcp-Name does not') x 2, 'Mcp-Param-Id is missing', 'Mcp-Param-Id does not'
]


=== TEST 7: other refusals of a modern request
--- config eval
$::CONFIG
--- request eval
[   ::legacy('tools/list'),
    ::modern('tools/list') =~ s/2026-07-28/2031-01-01/r,
    ::modern('ping'),
    ::modern('initialize'),
    ::modern('tools/list', cursor => q{}),
    ::modern('tools/call', name => 'list', inputResponses => { answer => { action => 'accept' } }),
]
--- more_headers eval
[   ::headers('tools/list'), ::headers('tools/list') =~ s/2026-07-28/2031-01-01/r,
    ::headers('ping'), ::headers('initialize'), ::headers('tools/list'), ::headers('tools/call', 'list'),
]
--- error_code eval
[ 400, 400, 404, 404, 400, 400 ]
--- json eval
[   failure(-32602, qr/_meta must have/),
    { error => { code => -32022, data => { supported => \@::VERSIONS, requested => '2031-01-01' } } },
    (failure(-32601, qr/Method not found/)) x 2,
    failure(-32602, qr/no cursor/),
    failure(-32602, qr/requestState/),
]


=== TEST 8: legacy requests that need no task, and their refusals
--- config eval
$::CONFIG
--- request eval
[   ::legacy('ping'), ::legacy('resources/list'), (::legacy('ping')) x 3,
    map { post($_, '/a2a/mcp') } '{"jsonrpc":"2.0","method":"notifications/initialized"}',
    '{"jsonrpc":"2.0","method":"tools/list"}', '{"jsonrpc":"2.0","id":null,"method":"ping"}',
    '[{"jsonrpc":"2.0","id":1,"method":"ping"}]', '{"id":1,"method":"ping"}', '{"jsonrpc"',
]
--- more_headers eval
[ q{}, q{}, 'MCP-Protocol-Version: 1999-01-01', 'Mcp-Session-Id: other', 'Content-Type: text/plain', (q{}) x 6 ]
--- error_code eval
[ 200, 200, 400, 404, 415, 202, (400) x 5 ]
--- json eval
[   { result => {} }, failure(-32601, 'Method not found: resources/list'),
    failure(-32022, qr/1999/), failure(-32600, qr/Unknown session/), failure(-32600, qr/Content-Type/),
    { text => q{} },
    failure(-32600, qr/needs an id/), failure(-32600, qr/an id that is/, id => absent),
    failure(-32600, qr/not a batch/), failure(-32600, qr/jsonrpc must be/, id => 1),
    failure(-32700, qr/Parse error/),
]


=== TEST 9: only POST, and only where it is on
--- config eval
$::CONFIG
--- request eval
[ 'GET /a2a/mcp', 'DELETE /a2a/mcp', map { post(call('ping'), $_) } qw(/a2a/mcp/ /named/mcp /off/mcp /a2a/mcp/x) ]
--- error_code eval
[ 405, 405, 200, 200, 404, 404 ]


=== TEST 10: an Origin must be the agent's own
--- config eval
$::CONFIG
--- request eval
[ map { post(call('ping'), "/$_/mcp") } qw(a2a named a2a a2a a2a named) ]
--- more_headers eval
[   map { "Content-Type: application/json\nOrigin: $_" } 'http://localhost', 'https://shop.example',
    'https://shop.example', 'http://localhost:1', 'null', 'https://shop.example.net'
]
--- error_code eval
[ 200, 200, 403, 403, 403, 403 ]
