-- Pages and counts, from the index.  Both ask to be sent again until the index
-- is up to date, so totals are exact.
--
-- page   in:  lease, by_update, owner, context or skill, states, from, to,
--             cursor, offset, limit, max_bytes
--        out: { OK with total and more, then id, head and log of each task }
-- count  in:  lease
--        out: OK with a count for each state, and the latest update

local batch = ...

local call, parse = redis.call, struct.unpack
local task, index = batch.part("task"), batch.part("index")
local key = batch.prefix .. "index"

local list = {}

local function current(lease)
    return index.file_fresh(lease) and index.sweep()
end

-- How many members come before this text.
local function rank(text)
    return call("ZLEXCOUNT", key, "-", "(" .. text)
end

-- Whether one member comes before another in a page.  Lua's "<" on strings
-- follows the server's locale.
local function newer(a, b, at)
    local x, y = parse(">I6", a, at), parse(">I6", b, at)
    at = at + 6

    while x == y and x >= 0 do
        x, y = a:byte(at) or -1, b:byte(at) or -1
        at = at + 1
    end

    return x > y
end

-- A run is the ranks low to high - 1, the tasks of one state.  This takes the
-- "offset" newest off the runs.  Of the members a step into each run, the
-- newest has fewer than runs * step before it, so its run can lose that step.
local function skip(runs, offset, at)
    while offset > 0 and #runs > 0 do
        local step = math.max(1, math.floor(offset / #runs))
        local best, best_member, best_rank

        for i, run in ipairs(runs) do
            local r = math.max(run.low, run.high - step)
            local member = call("ZRANGE", key, r, r)[1]

            if not best or newer(member, best_member, at) then
                best, best_member, best_rank = i, member, r
            end
        end

        local run = runs[best]

        offset = offset - (run.high - best_rank)
        run.high = best_rank
        batch.work = batch.work + 3 * #runs

        if run.high == run.low then
            table.remove(runs, best)
        end
    end
end

-- Takes the newest member off the runs, which are read "chunk" at a time.
local function take(runs, at, chunk)
    local best

    for _, run in ipairs(runs) do
        if #run == 0 and run.high > run.low then
            local from = math.max(run.low, run.high - chunk)

            for i, member in ipairs(call("ZRANGE", key, from, run.high - 1)) do
                run[i] = member
            end

            run.high = from
        end

        if #run > 0 and (not best or newer(run[#run], best[#best], at)) then
            best = run
        end
    end

    return best and table.remove(best)
end

function list.page(fields, position)
    local lease, by_update, owner, other, states, from, to, cursor, offset,
          limit, max_bytes =
        parse(">I6BI4c0I4c0Bc6c6I4c0I6I6I6", fields, position)

    if not current(lease) then
        return nil
    end

    local name = index.list_name(by_update, owner, other)
    local at = #name + 2
    local runs, total = {}, 0

    for state = 0, 7 do
        if states == 0 or bit.band(states, 2 ^ state) ~= 0 then
            local start = name .. string.char(state)
            local low, high = rank(start .. from), rank(start .. to)

            if high > low then
                total = total + high - low

                if cursor ~= "" then
                    high = math.min(high, rank(start .. cursor))
                end
            end

            if high > low then
                runs[#runs + 1] = { low = low, high = high }
            end
        end
    end

    skip(runs, offset, at)

    local reply, count, bytes = { "" }, 0, 0
    local chunk = math.min(limit + 1, 64)
    local member = take(runs, at, chunk)

    while member and count < limit and bytes <= max_bytes do
        local t = task.find(member:sub(at + 6))

        if t then
            local n = #reply
            local size = max_bytes > 0 and t.size or 0

            reply[n + 1], reply[n + 2] = t.id, task.head(t)
            reply[n + 3] = task.slice(t, 0, size)
            bytes = bytes + size

        else
            -- Somebody deleted or evicted the key.
            local lost = batch.later("ZREM", "index")
            lost[#lost + 1] = member
            total = total - 1
        end

        count = count + 1
        member = take(runs, at, chunk)
    end

    batch.flush()
    batch.work = batch.work + 100 + 8 * count
    reply[1] = struct.pack(">BI6B", 0, total, member and 1 or 0)

    return reply
end

function list.count(fields, position)
    if not current((parse(">I6", fields, position))) then
        return nil
    end

    local name = index.list_name(1, "", "")
    local reply, latest = "\0", 0
    local low = rank(name)

    for state = 0, 7 do
        local high = rank(name .. string.char(state + 1))

        if high > low then
            local member = call("ZRANGE", key, high - 1, high - 1)[1]
            latest = math.max(latest, (parse(">I6", member, #name + 2)))
        end

        reply = reply .. struct.pack(">I6", high - low)
        low = high
    end

    batch.work = batch.work + 50

    return reply .. struct.pack(">I6", latest)
end

return list
