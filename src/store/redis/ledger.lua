-- The usage ledger.  "usage:DAY" is everyone's and "usage:DAY:OWNER" one
-- caller's; both map a route, the labels of a provider and a model, to a row.
-- "usage:days" scores each day by its number of callers' rows.
--
-- charge  in:  account and, if there is one, task id, timeout and amount;
--              day, owner, route; the row
--         out: OK
-- usage   in:  first day, last day, owner
--         out: { OK and more, then each row after its day and route }
--
-- A row is eight 64-bit figures, of which a stored one may lack the last.  Lua's
-- numbers have 53 bits, so they are added in halves.  The charges of a batch are
-- added up first and written once.

local batch = ...

local call, parse = redis.call, struct.unpack
local usage = batch.prefix .. "usage:"

local ROW, ROW_SIZE = ">I4I4I4I4I4I4I4I4I4I4I4I4I4I4I4I4", 64
local ZERO = "\0\0\0\0\0\0\0\0"
local OTHER = "5:other5:other"
local ROUTES_A_DAY, ROWS_A_DAY, ROWS_A_REPLY = 1000, 50000, 20000
local KEPT_DAYS = 367

local ledger = {}
local sums = {}

-- The halves of a row's figures, times "sign", plus those of "sum".
local function plus(sum, row, sign)
    local halves = { parse(ROW, #row < ROW_SIZE and row .. ZERO or row) }

    for i = 1, sign < 0 and 16 or 0 do
        halves[i] = -halves[i]
    end

    for i = 1, sum and 16 or 0 do
        halves[i] = halves[i] + sum[i]
    end

    return halves
end

local function write(key, route, old, sum)
    local row = old and plus(sum, old, 1) or { unpack(sum) }
    local any = 0

    for i = 1, 15, 2 do
        local low = row[i + 1] % 2 ^ 32
        local high = row[i] + (row[i + 1] - low) / 2 ^ 32

        if high >= 2 ^ 31 then
            high, low = 2 ^ 31 - 1, 2 ^ 32 - 1
        elseif high < 0 then
            high, low = 0, 0
        end

        row[i], row[i + 1], any = high, low, any + high + low
    end

    -- A booking that was taken back leaves no empty row.
    if any == 0 then
        call("HDEL", key, route)
        return
    end

    call("HSET", key, route, struct.pack(ROW, unpack(row, 1, 16)))

    if not old then
        batch.part("lifetime").set(key, KEPT_DAYS * 86400000)
    end
end

local function count_row(day)
    local days = usage .. "days"

    if call("ZINCRBY", days, "1", day) == "1" then
        for _, old in ipairs(call("ZRANGE", days, "0", "-1")) do
            if call("EXISTS", usage .. old) == 0 then
                call("ZREM", days, old)
            end
        end
    end
end

local function record(day, owner, route, sum)
    local key = usage .. day
    local old = call("HGET", key, route)

    if not old and call("HLEN", key) >= ROUTES_A_DAY then
        route = OTHER
        old = call("HGET", key, route)
    end

    write(key, route, old, sum)

    key = key .. ":" .. owner
    old = call("HGET", key, route)

    if not old then
        local rows = tonumber(call("ZSCORE", usage .. "days", day)) or 0

        if rows < ROWS_A_DAY then
            count_row(day)

        elseif call("EXISTS", key) == 1 then
            route = OTHER
            old = call("HGET", key, route)

        else
            return
        end
    end

    write(key, route, old, sum)
end

function ledger.flush()
    local all = sums
    sums = {}

    for _, name in ipairs(all) do
        local day, owner, route = parse(">sI4c0I4c0", name)
        batch.try(record, day, owner, route, all[name])
    end
end

-- Adds a row or, with a sign of -1, takes it back.
function ledger.add(name, row, sign)
    if not sums[name] then
        sums[#sums + 1] = name
    end

    sums[name] = plus(sums[name], row, sign)
end

function ledger.charge(fields, position, row)
    local account, at = parse(">I4c0", fields, position)
    local repeated = batch.repeated()

    -- A repeat still releases the hold, which a repeated reserve has renewed.
    if account ~= "" then
        local id, timeout, amount
        id, timeout, amount, at = parse(">I4c0I6c8", fields, at)

        batch.part("budget").settle(account, id, repeated and ZERO or amount,
                                    timeout)
    end

    if row ~= "" and not repeated then
        ledger.add(fields:sub(at), row, 1)
    end

    return "\0"
end

function ledger.usage(fields, position)
    local from, to, owner = parse(">I6I6I4c0", fields, position)
    local reply, days = { "\0\0" }, {}

    ledger.flush()

    for _, day in ipairs(call("ZRANGE", usage .. "days", "0", "-1")) do
        if tonumber(day) >= from and tonumber(day) <= to then
            days[#days + 1] = tonumber(day)
        end
    end

    -- A reply that is cut keeps the latest days.
    table.sort(days)

    for d = #days, 1, -1 do
        local day = struct.pack(">I6", days[d])
        local rows = call("HGETALL",
                          usage .. days[d] .. (owner ~= "" and ":" or "") .. owner)

        batch.work = batch.work + 3 + #rows

        for i = 1, #rows, 2 do
            if #reply > ROWS_A_REPLY then
                reply[1] = "\0\1"
                return reply
            end

            reply[#reply + 1] = day .. rows[i] .. rows[i + 1]
        end
    end

    return reply
end

return ledger
