-- Runs one worker's waiting operations in one namespace, in order.
--
-- in:  KEYS[1]  the prefix of the namespace's keys
--      ARGV[1]  the worker's id
--      ARGV[2]  "full" if Redis has just refused this batch for lack of memory
--      ARGV[3]  "first" until a batch has worked on this connection; then
--               "again" if it is time to check the user's rights
--      then two arguments for each operation: its packed fields, which open
--      with a part, a function of it, a serial number and "durable"; its bytes
-- out: a reply for each operation that ran (the worker sends the rest again),
--      the packed ids of the changed tasks that this worker follows, and a
--      warning for its log, or "".
--      An error reply other than ERR means that nothing was written.
--
-- The other files are the parts.  Each is loaded on first use, is given the
-- batch, and returns its functions.  An operation is called as
-- f(fields, position, bytes) and replies with a string, or an array that opens
-- with one, whose first byte is the result; or with nil, to be sent again.
-- Callers' text comes as a label, "LENGTH:TEXT", so no label starts another.

local parts = ...

local call, parse, ARGV = redis.call, struct.unpack, ARGV
local prefix, me = KEYS[1], ARGV[1]

local batch = {
    prefix = prefix,
    me = me,

    -- whether the current operation must not take more memory
    refusing = false,
    serial = 0,

    -- about the microseconds spent, beyond each operation's fixed cost
    work = 0,

    -- whether the worker has given up its lease
    left = false,

    -- see room.lua; false without a limit, and nil until it is read
    allowance = nil,

    refusal = false, warn = false, limited = false, near_limit = false,
    part = false, now = false, try = false, defer = false, flush = false,
    notify = false, repeated = false,
}

local loaded, pending, notices = {}, {}, {}
local warning = ""
local now, first, applied, last

function batch.part(name)
    local part = loaded[name]

    if not part then
        part = parts[name](batch)
        loaded[name] = part
    end

    return part
end

function batch.now()
    if not now then
        local time = call("TIME")
        now = time[1] * 1000 + math.floor(time[2] / 1000)
    end

    return now
end

-- Whether Redis's memory has a limit.
function batch.limited()
    if batch.allowance == nil then
        batch.allowance = tonumber(call("GET", prefix .. "lease:room")) or false
    end

    return batch.allowance
end

-- Whether room.lua must be asked before that many bytes are written.
function batch.near_limit(bytes)
    batch.allowance = batch.limited() and batch.allowance - bytes

    return batch.allowance and batch.allowance <= 0
end

function batch.warn(text)
    warning = text
end

local function describe(failure)
    return type(failure) == "table" and failure.err or tostring(failure)
end

-- These errors come only at a script's first write, so nothing was written.
local function refusal(text)
    return text:match("OOM command.*") or text:match("READONLY .*")
           or text:match("MISCONF .*") or text:match("NOREPLICAS .*")
end

batch.refusal = refusal

-- Redis undoes nothing, so a step that is shared by many operations must not
-- fail them all for one damaged key.  Returns what the step does, or nil.
function batch.try(step, ...)
    local ok, result = pcall(step, ...)

    if ok then
        return result
    end

    warning = describe(result)

    if refusal(warning) then
        error(warning, 0)
    end
end

-- The arguments of a command that is made once for many operations.
function batch.defer(command, key)
    local name = command .. key
    local arguments = pending[name]

    if not arguments then
        arguments = { command = command, key = prefix .. key }
        pending[name] = arguments
        pending[#pending + 1] = arguments
    end

    return arguments
end

function batch.flush()
    if not pending[1] then
        return
    end

    local commands = pending
    pending = {}

    for _, arguments in ipairs(commands) do
        -- Lua's stack takes 8,000 values.
        for i = 1, #arguments, 4000 do
            batch.try(call, arguments.command, arguments.key,
                      unpack(arguments, i, math.min(i + 3999, #arguments)))
        end
    end
end

function batch.notify(worker, id)
    notices[worker] = (notices[worker] or "") .. struct.pack(">I4c0", #id, id)
end

-- Whether a later batch has run, as when this one was held up on a connection
-- that its worker has given up.  "lease:WORKER" has the serial numbers that the
-- latest batch began with, and that repeated() last saw.
local function superseded()
    local seen = call("GET", prefix .. "lease:" .. me)
    local latest = 0

    applied = 0

    if seen then
        latest, applied = parse(">I6I6", seen)
    end

    if first < latest then
        return true
    end

    last = applied
    return false
end

-- Whether the current operation ran before, and its reply was lost.
function batch.repeated()
    if batch.serial <= applied then
        return true
    end

    last = batch.serial
    return false
end

local function finish()
    batch.flush()

    if loaded.ledger then
        loaded.ledger.flush()
    end

    if loaded.room then
        batch.try(loaded.room.flush)
    end

    if batch.allowance then
        batch.try(call, "SET", prefix .. "lease:room",
                  string.format("%d", batch.allowance))
    end

    if last and not batch.left then
        batch.try(call, "SET", prefix .. "lease:" .. me,
                  struct.pack(">I6I6", first, last), "EX", "86400")
    end

    for worker, ids in pairs(notices) do
        if worker ~= me then
            -- The writes stand whether or not this user may publish.
            local sent = redis.pcall("PUBLISH", prefix:match("^[^{]*") .. worker,
                                     struct.pack(">I4c0", #prefix, prefix) .. ids)

            if type(sent) == "table" then
                warning = "cannot notify other workers: " .. sent.err
            end
        end
    end
end

local full = ARGV[2] == "full"

if full then
    -- After a write that takes no memory, Redis lets a script finish.  So
    -- running tasks go on, and new work is refused.
    call("DEL", prefix)
end

local lacking = ARGV[3] ~= ""
                and batch.part("rights").lacking(ARGV[3] == "first")

if lacking then
    return { err = lacking }
end

local replies, n = {}, 0

for i = 4, #ARGV, 2 do
    local fields = ARGV[i]
    local part, name, serial, durable, at = parse(">ssI6B", fields)

    first = first or serial

    -- A task's own state tells whether a write to it is stale.
    if not applied and part ~= "task" and part ~= "list" and superseded() then
        break
    end

    batch.serial = serial
    batch.refusing = full and durable == 0

    local ok, reply = pcall((loaded[part] or batch.part(part))[name],
                            fields, at, ARGV[i + 1])

    if not ok then
        local text = describe(reply)

        if refusal(text) then
            return { err = refusal(text) }
        end

        -- One damaged key must not fail the other operations.
        reply = "\7" .. text
    end

    if not reply then
        break
    end

    n = n + 1
    replies[n] = reply

    if batch.work > 5000 then
        break
    end
end

local ok, failure = pcall(finish)

if not ok then
    return { err = refusal(describe(failure)) or "ERR " .. describe(failure) }
end

replies[n + 1], replies[n + 2] = notices[me] or "", warning

return replies
