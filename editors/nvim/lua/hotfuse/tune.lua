-- What is worth tuning, in the source or in an ONNX model.
local checklist = require("hotfuse.checklist")
local server = require("hotfuse.server")
local given = server.given

local M = {}

local function footer(label, names)
  return #names > 0 and ("%s (%d): %s"):format(label, #names, table.concat(names, ", ")) or nil
end

local function source_item(found)
  local cost, fix = given(found.cost), given(found.fix)
  local more = { table.concat(vim.list_extend({ (given(found.evidence) or found.rule) .. "." }, found.notes), " ") }
  local remedy = fix and ("%s (%s)"):format(fix.title, fix.applicability) or "advice"
  local item = {
    found = found,
    title = found.title,
    figure = cost and ("%s  %s  "):format(cost.percent, cost.time) or "",
    facts = given(found.place) and found.place .. "  " .. remedy or remedy,
    more = vim.list_extend(more, fix and vim.split(fix.diff, "\n", { trimempty = true }) or {}),
  }
  if fix and not found.isInstalled then
    item.is_ticked = false
  end
  return item
end

function M.source()
  local uri = vim.uri_from_bufnr(0)
  local function apply(ticked)
    local ids = vim.tbl_map(function(item)
      return item.found.fix.id
    end, ticked)
    server.run("tuneEdit", { uri = uri, ids = ids }, function(planned, client)
      vim.lsp.util.apply_workspace_edit(planned.edit, client.offset_encoding)
      local left = #planned.overlapping > 0 and (" %d overlapped, and were left."):format(#planned.overlapping) or ""
      server.tell(("fixes applied: %d.%s :Hotfuse record shows what they gained."):format(#planned.made, left))
    end)
  end
  server.run("tune", {}, function(checks, client)
    local fine, unchecked = {}, {}
    for _, other in ipairs(checks.others) do
      table.insert(given(other.whyUnchecked) and unchecked or fine, other.rule)
    end
    local list = {
      title = ("Worth tuning: %d"):format(#checks.items),
      keys = "<CR> go there   v verify   a apply",
      items = vim.tbl_map(source_item, checks.items),
      footer = vim.tbl_values({ footer("Fine", fine), footer("Not checked", unchecked) }),
    }
    local function at_location(action)
      return function(item)
        return given(item.found.location) and action(item.found.location, item.found.rule)
      end
    end
    checklist.open(list, apply, {
      ["<CR>"] = at_location(function(location)
        vim.cmd.wincmd("p")
        vim.lsp.util.show_document(location, client.offset_encoding, { focus = true })
      end),
      v = at_location(function(location, rule)
        server.run("verify", { uri = location.uri, rule = rule, line = location.range.start.line + 1 })
      end),
    })
  end)
end

function M.onnx(path)
  local uri = path and vim.uri_from_fname(vim.fs.abspath(path)) or vim.uri_from_bufnr(0)
  local function optimise(ticked)
    local select = vim.tbl_map(function(item)
      return item.id
    end, ticked)
    server.run("tuneOnnx", { uri = uri, select = select }, function(result)
      server.tell(("from %d to %d nodes, in %s. %s"):format(result.nodesBefore, result.nodesAfter, result.path, result.verification))
    end)
  end
  server.run("onnxItems", { uri = uri }, function(model)
    local items, fine = {}, {}
    for _, pass in ipairs(model.items) do
      table.insert(pass.matches > 0 and items or fine, pass.matches > 0 and {
        id = pass.id,
        title = pass.summary,
        figure = given(pass.costUs) and ("%.0f µs  "):format(pass.costUs) or "",
        facts = ("%s  places: %d%s"):format(pass.id, pass.matches, pass.isLossy and " (changes results)" or ""),
        more = vim.tbl_map(function(source)
          return ("%s:%d"):format(source.path, source.line)
        end, pass.sources),
        is_ticked = pass.isDefault and not pass.isLossy,
      } or pass.id)
    end
    local title = ("%s: %d nodes"):format(vim.fs.basename(vim.uri_to_fname(uri)), model.nodes)
    checklist.open({ title = title, keys = "a optimise", items = items, footer = { footer("Fine", fine) } }, optimise, {})
  end)
end

return M
