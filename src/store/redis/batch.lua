-- Runs one worker's waiting operations in one namespace, in order.
--
-- in:  KEYS[1]  the prefix of the namespace's keys
--      ARGV[1]  the worker's id
--      ARGV[2]  "full" if Redis has just refused this batch for lack of memory
--      then two arguments for each operation: its packed fields, which open
--      with a part, a function of it, a serial number and "durable"; its bytes
-- out: a reply for each operation that ran (the worker sends the rest again),
--      the packed ids of the tasks that this worker must look at, and why other
--      workers could not be told of theirs, or "".
--      An error reply other than ERR means that nothing was written.
--
-- The other files are the parts.  Each is loaded on first use, is given the
-- batch, and returns its functions.  An operation is called as
-- f(fields, position, bytes) and replies with a string, or an array that opens
-- with one, whose first byte is the result; or with nil, to be sent again.
-- Callers' text comes as a label, "LENGTH:TEXT", so no label starts another.

local parts = ...

local call = redis.call
local prefix, me = KEYS[1], ARGV[1]

local batch = {
    prefix = prefix,
    me = me,

    -- whether the current operation must not take more memory
    refusing = false,
    serial = 0,

    -- about the microseconds spent, beyond each operation's fixed cost
    work = 0,

    part = false, now = false, later = false, flush = false,
    notify = false, repeated = false,
}

local loaded, pending, notices = {}, {}, {}
local now, applied, last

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

-- The arguments of a command that is made once for many operations.
function batch.later(command, key)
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
    local commands = pending
    pending = {}

    for _, arguments in ipairs(commands) do
        -- Lua's stack takes 8,000 values.
        for i = 1, #arguments, 4000 do
            call(arguments.command, arguments.key,
                 unpack(arguments, i, math.min(i + 3999, #arguments)))
        end
    end
end

function batch.notify(worker, id)
    notices[worker] = (notices[worker] or "") .. struct.pack(">I4c0", #id, id)
end

-- Whether the current operation ran before, and its reply was lost.
function batch.repeated()
    applied = applied or tonumber(call("GET", prefix .. "lease:" .. me)) or 0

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

    if last then
        call("SET", prefix .. "lease:" .. me, string.format("%d", last),
             "EX", "86400")
    end

    local warning = ""

    for worker, ids in pairs(notices) do
        if worker ~= me then
            -- The writes stand whether or not this user may publish.
            local sent = redis.pcall("PUBLISH", prefix:match("^[^{]*") .. worker,
                                     struct.pack(">I4c0", #prefix, prefix) .. ids)

            warning = type(sent) == "table" and sent.err or warning
        end
    end

    return warning
end

-- Redis refuses a script's first write or none, so these errors leave nothing.
local function explain(failure)
    local text = type(failure) == "table" and failure.err or tostring(failure)

    return text, text:match("OOM command.*") or text:match("READONLY .*")
                 or text:match("MISCONF .*") or text:match("NOREPLICAS .*")
end

local full = ARGV[2] == "full"

if full then
    -- After a write that takes no memory, Redis lets a script finish.  Work
    -- that is under way goes on by that; new work is refused.
    call("DEL", prefix)
end

local replies, n = {}, 0

for i = 3, #ARGV, 2 do
    local fields = ARGV[i]
    local part, name, serial, durable, at = struct.unpack(">ssI6B", fields)

    batch.serial = serial
    batch.refusing = full and durable == 0

    local ok, reply = pcall((loaded[part] or batch.part(part))[name],
                            fields, at, ARGV[i + 1])

    if not ok then
        local text, refusal = explain(reply)

        if refusal then
            return { err = refusal }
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

local ok, outcome = pcall(finish)

if not ok then
    local text, refusal = explain(outcome)
    return { err = refusal or "ERR " .. text }
end

replies[n + 1], replies[n + 2] = notices[me] or "", outcome

return replies
