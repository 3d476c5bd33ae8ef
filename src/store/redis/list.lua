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

local OF_OWNER = { u = "U", c = "C" }

-- the index that the current operation reads
local key

local list = {}

local function current(lease)
    if index.catch_up(lease) and index.sweep() then
        return true
    end

    -- The worker's poll waits behind this operation, however long the backlog.
    call("ZADD", batch.prefix .. "leases", batch.now() + lease, batch.me)
    return false
end

-- What the members of an owner's tasks begin with, or of everyone's for "".
local function each_group(letter, owner)
    local names = { owner == "" and letter .. "*" or OF_OWNER[letter] .. owner }

    for _, group in ipairs(index.groups()) do
        if owner == "" or owner == group then
            names[#names + 1] = letter .. group
        end
    end

    return names
end

-- How many members come before this text.
local function rank(text)
    return call("ZLEXCOUNT", key, "-", "(" .. text)
end

-- Whether one entry, a time and an id, comes before another in a page.  Lua's
-- "<" on strings follows the server's locale.
local function newer(a, b)
    local x, y = parse(">I6", a), parse(">I6", b)
    local at = 7

    while x == y and x >= 0 do
        x, y = a:byte(at) or -1, b:byte(at) or -1
        at = at + 1
    end

    return x > y
end

-- Adds "name" followed by each skill that the index has under it.
local function each_skill(names, name)
    local after = name

    while true do
        local member = call("ZRANGEBYLEX", key, "(" .. after,
                            "(" .. name .. "\255", "LIMIT", "0", "1")[1]

        if not member then
            return
        end

        local length, text = member:match("^(%d+):()", #name + 1)

        names[#names + 1] = member:sub(1, text + length - 1)
        after = names[#names] .. "\255"
    end
end

-- A range is the ranks low to high - 1, whose members begin with "start".
-- Returns the ranges from the cursor on, and how many tasks match in all.
local function find_ranges(names, states, from, to, cursor)
    local ranges, total = {}, 0

    for _, name in ipairs(names) do
        for state = 0, 7 do
            local start = name .. string.char(state)
            local count = (states == 0 or bit.band(states, 2 ^ state) ~= 0)
                          and call("ZLEXCOUNT", key, "[" .. start .. from,
                                   "(" .. start .. to) or 0

            if count > 0 then
                local low = rank(start .. from)
                local high = low + count

                if cursor ~= "" then
                    high = math.min(high, rank(start .. cursor))
                end

                ranges[#ranges + 1] = high > low
                                  and { start = start, low = low, high = high }
                                  or nil
                total = total + count
            end
        end
    end

    batch.work = batch.work + 30 * #names

    return ranges, total
end

-- Takes the "offset" newest off the ranges.  Of the entries one step into each
-- range, the newest has fewer than #ranges * step before it, so that step can
-- be skipped.
local function skip(ranges, offset)
    local step = 2 ^ 48

    while offset > 0 and #ranges > 0 do
        local best

        while step > 1 and step * #ranges > offset do
            step = step / 2
        end

        for i, range in ipairs(ranges) do
            local r = math.max(range.low, range.high - step)

            if range.probed ~= r then
                range.probed = r
                range.probe = call("ZRANGE", key, r, r)[1]:sub(#range.start + 1)
            end

            if not best or newer(range.probe, ranges[best].probe) then
                best = i
            end
        end

        local range = ranges[best]

        offset = offset - (range.high - range.probed)
        range.high = range.probed
        batch.work = batch.work + 5 + #ranges

        if range.high == range.low then
            table.remove(ranges, best)
        end
    end
end

-- Takes the newest entry off the ranges, which are read "chunk" at a time.
local function take(ranges, chunk)
    local best

    for _, range in ipairs(ranges) do
        if #range == 0 and range.high > range.low then
            local from = math.max(range.low, range.high - chunk)

            for i, member in ipairs(call("ZRANGE", key, from, range.high - 1)) do
                range[i] = member:sub(#range.start + 1)
            end

            range.high = from
        end

        if #range > 0 and (not best or newer(range[#range], best[#best])) then
            best = range
        end
    end

    return best and table.remove(best), best
end

function list.page(fields, position)
    local lease, by_update, owner, other, states, from, to, cursor, offset,
          limit, max_bytes =
        parse(">I6BI4c0I4c0Bc6c6I4c0I6I6I6", fields, position)

    if not current(lease) then
        return nil
    end

    local names = {}

    key = batch.prefix .. "index"

    if by_update == 1 then
        key = other == "" and key or batch.prefix .. "context:" .. other
        names = each_group("u", owner)
    else
        for _, name in ipairs(each_group("c", owner)) do
            if other == "" then
                each_skill(names, name)
            else
                names[#names + 1] = name .. other
            end
        end
    end

    local ranges, total = find_ranges(names, states, from, to, cursor)

    skip(ranges, offset)

    local reply, lost, count, bytes = { "" }, {}, 0, 0
    local chunk = math.ceil((limit + 1) / math.max(#ranges, 1))
    local entry, range = take(ranges, chunk)

    while entry and count < limit and bytes <= max_bytes do
        local t = batch.try(task.find, entry:sub(7))

        if t then
            local n = #reply
            local size = max_bytes > 0 and t.size or 0

            reply[n + 1], reply[n + 2] = t.id, task.head(t)
            reply[n + 3] = task.slice(t, 0, size)
            bytes = bytes + size

        else
            -- Somebody deleted, evicted or damaged the key.
            lost[#lost + 1] = range.start .. entry
        end

        count = count + 1
        entry, range = take(ranges, chunk)
    end

    if #lost > 0 then
        total = total - call("ZREM", key, unpack(lost))
    end

    batch.work = batch.work + 8 * count
    reply[1] = struct.pack(">BI6B", 0, total, entry and 1 or 0)

    return reply
end

function list.count(fields, position)
    if not current((parse(">I6", fields, position))) then
        return nil
    end

    key = batch.prefix .. "index"

    local counts, latest = { 0, 0, 0, 0, 0, 0, 0, 0 }, 0

    for _, name in ipairs(each_group("u", "")) do
        local low = rank(name)

        for i = 1, #counts do
            local high = rank(name .. string.char(i))

            if high > low then
                local member = call("ZRANGE", key, high - 1, high - 1)[1]
                latest = math.max(latest, (parse(">I6", member, #name + 2)))
            end

            counts[i], low = counts[i] + high - low, high
        end

        batch.work = batch.work + 50
    end

    return struct.pack(">BI6I6I6I6I6I6I6I6", 0, unpack(counts))
           .. struct.pack(">I6", latest) .. batch.part("room").policy_warning()
end

return list
