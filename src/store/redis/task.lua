-- A task is one string: its head, then its log.
--
-- create  in:  id, state, updated, created, timeout, retention, running, owner,
--              context, skill, idempotency key, digest, webhook id and value;
--              the log
--         out: OK and hooked; EXISTS and an id; CONFLICT; FULL
-- append  in:  id, at, state, updated, timeout, running, quiet; the new events
--         out: OK, FINISHED or CONFLICT, each with state, size, hooked and
--              had_runner; NOT_FOUND; FULL
-- read    in:  id, at, watch
--         out: { OK, head, log }; NOT_FOUND

local batch = ...

local call, pack, parse = redis.call, struct.pack, struct.unpack
local tasks, me = batch.prefix .. "task:", batch.me

local OK, NOT_FOUND, EXISTS, CONFLICT, FINISHED, FULL =
    "\0", "\1", "\2", "\3", "\4", "\5"

local TERMINAL = 4
local ANY_SIZE, NEVER = 2 ^ 48 - 1, 2 ^ 48 - 1
local NOBODY = "----------------"

-- What changes: state, filed, orphan, watched, hooked, had_runner, size,
-- deadline (the expiry, once terminal), runner, updated.  Then what does not:
-- where the log starts, created, retention, and four labels.
local CHANGING, CHANGING_SIZE = ">BBBBBBI6I6c16c6", 40
local FIXED, FIXED_SIZE = ">BBBBBBI6I6c16c6I4c6I6", 56

local task = {}

-- Gives an expired task too.  Most heads fit in the first bytes that it reads.
local function find(id, last_byte)
    local key = tasks .. id
    local raw = call("GETRANGE", key, "0", last_byte or "179")

    if raw == "" then
        return nil
    end

    local state, filed, orphan, watched, hooked, had_runner, size, deadline,
          runner, updated, start, created, retention = parse(FIXED, raw)

    return {
        id = id, key = key, raw = raw, state = state, filed = filed,
        orphan = orphan, watched = watched, hooked = hooked,
        had_runner = had_runner, size = size, deadline = deadline,
        runner = runner, updated = updated, start = start, created = created,
        retention = retention,
    }
end

local function load(id, last_byte)
    local t = find(id, last_byte)

    if t and (t.state < TERMINAL or t.deadline > batch.now()) then
        return t
    end
end

local function changing(t)
    return pack(CHANGING, t.state, t.filed, t.orphan, t.watched, t.hooked,
                t.had_runner, t.size, t.deadline, t.runner, t.updated)
end

local function save(t)
    call("SETRANGE", t.key, "0", changing(t))
end

local function slice(t, from, length)
    if length <= 0 then
        return ""
    end

    batch.work = batch.work + length / 300

    return call("GETRANGE", t.key, t.start + from, t.start + from + length - 1)
end

task.find, task.load, task.save, task.slice = find, load, save, slice
task.NOBODY, task.LABELS = NOBODY, FIXED_SIZE + 1

-- The head as it was loaded, whole, and perhaps some of the log.
function task.head(t)
    if #t.raw < t.start then
        t.raw = call("GETRANGE", t.key, "0", t.start - 1)
    end

    return t.raw
end

function task.create(fields, at, log)
    local id, state, updated, created, timeout, retention, running, labels,
          once, digest, hook_id, hook =
        parse(">I4c0Bc6c6I6I6BI4c0I4c0I4c0I4c0I4c0", fields, at)

    if once ~= "" then
        local taken = call("GET", batch.prefix .. "once:" .. once)

        if taken then
            local its_digest, its_id = parse(">I4c0I4c0", taken)

            if its_id ~= id and load(its_id) then
                return its_digest == digest and EXISTS .. its_id or CONFLICT
            end
        end
    end

    local ended = state >= TERMINAL
    local hooked = hook_id ~= "" and 1 or 0

    local deadline = ended and batch.now() + retention
                     or timeout > 0 and batch.now() + timeout or NEVER

    local record = pack(FIXED, state, 0, 0, 0, hooked, 0, #log, deadline,
                        running == 1 and not ended and me or NOBODY, updated,
                        FIXED_SIZE + #labels, created, retention)
                   .. labels .. log

    if batch.refusing or not call("SET", tasks .. id, record, "NX") then
        local t = load(id)

        if t then
            local same = t.created == created and t.size >= #log
                         and task.head(t):sub(FIXED_SIZE + 1, t.start) == labels
                         and slice(t, 0, #log) == log

            return same and OK .. pack("B", t.hooked) or EXISTS .. id
        end

        if batch.refusing then
            return FULL
        end

        batch.flush()
        batch.part("index").drop(find(id))

        call("SET", tasks .. id, record)
    end

    local fresh = batch.later("SADD", "fresh")
    fresh[#fresh + 1] = id

    if once ~= "" then
        call("SET", batch.prefix .. "once:" .. once,
             pack(">I4c0I4c0", #digest, digest, #id, id))
    end

    if hooked == 0 then
        return "\0\0"
    end

    batch.part("hooks").start(id, hook_id, hook)

    return "\0\1"
end

local function outcome(result, t, had_runner)
    return pack(">c1BI6BB", result, t.state, t.size, t.hooked, had_runner)
end

local function tell_watchers(t, ended)
    local key = batch.prefix .. "watchers:" .. t.id

    for _, worker in ipairs(call("SMEMBERS", key)) do
        if worker ~= me and worker ~= t.runner then
            batch.notify(worker, t.id)
        end
    end

    if ended then
        call("DEL", key)
    end
end

function task.append(fields, position, log)
    local id, at, state, updated, timeout, running, quiet =
        parse(">I4c0I6Bc6I6BB", fields, position)

    local t = load(id, state >= TERMINAL and "4095" or nil)

    if not t then
        return NOT_FOUND
    end

    local had_runner = t.runner ~= NOBODY and t.orphan == 0 and 1 or 0

    if at ~= t.size and log ~= "" then
        local from = at == ANY_SIZE and t.size - #log or at

        if from >= 0 and from + #log <= t.size and slice(t, from, #log) == log
        then
            if quiet == 0 then
                batch.notify(me, id)
            end

            return outcome(OK, t, t.had_runner)
        end
    end

    if t.state >= TERMINAL then
        return outcome(FINISHED, t, had_runner)
    end

    if at ~= t.size and at ~= ANY_SIZE then
        return outcome(CONFLICT, t, had_runner)
    end

    if updated == "\0\0\0\0\0\0" then
        state, updated = t.state, t.updated
    end

    local ended = state >= TERMINAL

    if batch.refusing and not (ended and #log < 4096) then
        return FULL
    end

    -- APPEND doubles a string's room, so a small task's end rewrites it instead.
    local rewrite = ended and #t.raw == t.start + t.size

    if not rewrite then
        call("APPEND", t.key, log)
    end

    if quiet == 0 then
        batch.notify(me, id)
    end

    if t.runner ~= me and t.runner ~= NOBODY then
        batch.notify(t.runner, id)
    end

    if t.watched == 1 then
        tell_watchers(t, ended)
    end

    local runner = running == 1 and not ended and me or NOBODY
    local was_filed = t.filed == 1

    if was_filed and (state ~= t.state or updated ~= t.updated or timeout > 0
                      or runner ~= t.runner or t.orphan == 1)
    then
        batch.part("index").unfile(t)

        if not ended then
            local fresh = batch.later("SADD", "fresh")
            fresh[#fresh + 1] = id
        end
    end

    t.state, t.updated, t.runner, t.orphan = state, updated, runner, 0
    t.size, t.had_runner = t.size + #log, had_runner

    if ended then
        t.deadline = batch.now() + t.retention
        batch.part("index").file(t)

        if not was_filed then
            local done = batch.later("SREM", "fresh")
            done[#done + 1] = id
        end

    elseif timeout > 0 then
        t.deadline = batch.now() + timeout
    end

    if rewrite then
        call("SET", t.key, changing(t) .. t.raw:sub(CHANGING_SIZE + 1) .. log)
    else
        save(t)
    end

    if t.hooked == 1 then
        batch.part("hooks").wake(id)
    end

    return outcome(OK, t, had_runner)
end

function task.read(fields, position)
    local id, at, watch = parse(">I4c0I6B", fields, position)
    local t = load(id)

    if not t then
        return NOT_FOUND
    end

    if watch == 1 and t.state < TERMINAL then
        call("SADD", batch.prefix .. "watchers:" .. id, me)

        if t.watched == 0 then
            t.watched = 1
            save(t)
        end
    end

    return { OK, task.head(t), slice(t, at, t.size - at) }
end

return task
