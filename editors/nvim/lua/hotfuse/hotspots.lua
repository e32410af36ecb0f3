-- The hotspots in the quickfix list, and moving among them.
local server = require("hotfuse.server")

local M = { lists = { "expressions", "functions", "libraries", "modules", "operators" } }

--- Where the last jump went. Several expressions may start at the cursor, so that alone cannot tell.
local last

function M.list(name)
  name = name or "expressions"
  server.run("hotspots", {}, function(hotspots, client)
    if not hotspots then
      return server.tell("no profile is loaded; see :help hotfuse-profile", vim.log.levels.WARN)
    elseif not hotspots[name] then
      return server.tell("the lists are " .. table.concat(M.lists, ", "), vim.log.levels.ERROR)
    end
    local items = {}
    local function add(rows, indentation)
      for _, row in ipairs(rows) do
        local location = server.given(row.location)
        local item = location and vim.lsp.util.locations_to_items({ location }, client.offset_encoding)[1] or {}
        item.text = ("%5s %9s  %s%s"):format(row.cost.percent, row.cost.time, indentation, row.name)
        item.end_lnum, item.end_col = nil, nil
        table.insert(items, item)
        add(name == "modules" and row.children or {}, indentation .. "  ")
      end
    end
    add(hotspots[name], "")
    vim.fn.setqflist({}, " ", { title = "hotfuse: " .. name, items = items })
    vim.cmd("botright copen")
  end)
end

local function go(step)
  local client = server.client(0)
  local cursor = vim.lsp.util.make_position_params(0, client and client.offset_encoding or "utf-8")
  local is_still_there = last and last.uri == cursor.textDocument.uri and vim.deep_equal(last.range.start, cursor.position)
  local range = is_still_there and last.range or { start = cursor.position, ["end"] = cursor.position }
  server.run("goToHotspot", { range = range, step = step }, function(location)
    last = location
  end)
end

function M.next()
  go(1)
end

function M.previous()
  go(-1)
end

return M
